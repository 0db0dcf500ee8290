"""The time from starting Python to the first token, with a warm cache, and the peak memory.

    python start.py 135M-Q4_0 1B-Q4_K_M

The peak includes a whole context of 1,024 tokens. Its bound is 1.3 times the file, plus the cache,
plus 150 MB.
"""

import subprocess
import sys
import time

from gguf_files import make

CHILD = """
import resource, sys, time
import lanewise as lw

session = lw.llm.load(sys.argv[1], context=1024).session()
reply = session.chat([{"role": "user", "content": "Why is the sky blue?"}], max_tokens=1)
list(reply)
print(time.time())
session.feed([300] * (1023 - len(session)))
session.feed([300])
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024, session._cache.nbytes)
"""


def measured(path):
    start = time.time()
    output = subprocess.check_output([sys.executable, "-c", CHILD, path])
    first_token, peak, cache = map(float, output.split())
    return first_token - start, peak, 1.3 * path.stat().st_size + cache + 150e6


if __name__ == "__main__":
    for name in sys.argv[1:]:
        _, (seconds, peak, bound) = (measured(make(name)) for _ in range(2))
        print(f"{name:14}{seconds:.2f} s, {peak / 1e6:.0f} MB of {bound / 1e6:.0f}", flush=True)
