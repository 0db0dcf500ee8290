"""The targets that tests run on."""

from lanewise.targets.host import host_target, runs_here
from lanewise.targets.table import target_named

_CPU_TARGETS = (
    "generic sse41 avx2 avx2_vnni avx512 avx512_vnni avx512_bf16 neon sve_128 sve_256 sve_512"
)


def _runs(name):
    try:
        return runs_here(target_named(name))
    except ValueError:
        return False


HOST = host_target().name
RUNNABLE = list(dict.fromkeys([*filter(_runs, _CPU_TARGETS.split()), HOST]))
