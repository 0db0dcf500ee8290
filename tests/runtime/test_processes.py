"""Signals, forks, exits and limits, each in a process of its own."""

import pytest

from support.processes import run_python
from support.systems import linux_only, needs_fork

PRELUDE = """
        import os, signal, threading, time
        import numpy as np
        from support.steps import scale_executable, tally, tally_executable

        def works(threads=3):
            return (tally(tally_executable(100, threads, rounds=1000), 100)[1] == 1).all()

        def exit_code(child):
            return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
"""


def test_ctrl_c_ends_a_long_call_within_a_second_of_work():
    code = """
        from support.systems import press_ctrl_c

        def interrupt_once_running(counts):
            global sent_at
            while not counts.any():
                time.sleep(0.01)
            sent_at = time.process_time()
            press_ctrl_c()

        signal.signal(signal.SIGINT, signal.default_int_handler)
        for tasks, threads, steps in [(2000, 1, 1), (2000, 2, 1), (1, 1, 2000)]:
            long_call = tally_executable(tasks, threads, rounds=5_000_000, steps=steps)
            addresses, counts = np.zeros((2, tasks), np.int64)
            threading.Thread(target=interrupt_once_running, args=[counts]).start()
            try:
                long_call.call(addresses, counts)
            except KeyboardInterrupt:
                stopped = counts.copy()
                print(time.process_time() - sent_at < threads, works(), (counts == stopped).all())
    """
    assert run_python(PRELUDE + code).split() == ["True"] * 9


@needs_fork
def test_a_signal_handler_may_call_the_library_or_fork():
    code = """
        from lanewise.base.errors import Error

        def handler(*_):
            global child
            assert works()
            child = os.fork()

        works()
        signal.signal(signal.SIGVTALRM, handler)
        long_call = tally_executable(200, 2, rounds=5_000_000)
        addresses, counts = np.zeros((2, 200), np.int64)
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)
        try:
            long_call.call(addresses, counts)
        except Error as error:
            os._exit(0 if child == 0 and "forked" in str(error) and works() else 1)
        if child == 0:  # the handler ran only once the call had ended
            os._exit(0 if (counts == 1).all() else 1)
        print((counts == 1).all(), exit_code(child))
    """
    assert run_python(PRELUDE + code) == "True 0"


@needs_fork
def test_fork_from_any_thread_while_others_compile_and_run():
    code = """
        x, done, codes = np.ones(8, np.float32), threading.Event(), []
        prepared = tally_executable(100, 2, rounds=200_000)

        def compile_always():
            factor = 0.0
            while not done.is_set():
                factor += 1
                assert scale_executable(x, factor=factor).call(x)[0] == factor

        def run_always():
            while not done.is_set():
                assert (tally(prepared, 100)[1] == 1).all()

        def fork():
            if (child := os.fork()) == 0:
                is_threaded = any(len(set(tally(prepared, 100)[0])) == 2 for _ in range(200))
                compiles = scale_executable(x, factor=-1.0).call(x)[0] == -1
                os._exit(0 if is_threaded and compiles and works() else 1)
            codes.append(exit_code(child))

        others = [threading.Thread(target=loop) for loop in (compile_always, run_always)]
        for thread in others:
            thread.start()
        for _ in range(3):
            fork()
            (forker := threading.Thread(target=fork)).start()
            forker.join()
        done.set()
        print(codes)
    """
    assert run_python(PRELUDE + code, LANEWISE_CACHE_DIR="off") == str([0] * 6)


@pytest.mark.parametrize(
    "activity",
    [
        "tally(tally_executable(10**5, 3, rounds=10**6), 10**5)",
        "works(5)",
        "scale_executable(np.ones(1, np.float32), factor=time.time())",
    ],
)
def test_the_process_exits_cleanly_whatever_a_daemon_thread_does(activity):
    code = f"""
        import atexit
        atexit.register(lambda: print(works()))
        works()

        def forever():
            while True:
                {activity}

        threading.Thread(target=forever, daemon=True).start()
        time.sleep(0.2)
    """
    assert run_python(PRELUDE + code, LANEWISE_CACHE_DIR="off") == "True"


def test_idle_workers_sleep_within_a_millisecond():
    code = """
        call, idle = tally_executable(16, 4, rounds=50_000), []
        for _ in range(12):
            tally(call, 16)
            before = time.process_time()
            time.sleep(0.1)
            idle.append(time.process_time() - before)
        print(np.median(idle))
    """
    assert float(run_python(PRELUDE + code)) < 3 * 1e-3


@linux_only
def test_calls_go_on_when_threads_or_memory_run_out():
    code = """
        import resource, warnings
        from lanewise.base.errors import FallbackWarning

        works(2)
        large = np.empty(1 << 28, np.float32)
        too_large = scale_executable(large)
        with open("/proc/self/statm") as file:
            limit = int(file.read().split()[0]) * resource.getpagesize() + (100 << 20)
        resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
        try:
            too_large.call(large)
        except MemoryError as error:
            print(error)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            print(works(100), works(100), [w.category for w in caught] == [FallbackWarning])
    """
    message, outcome = run_python(PRELUDE + code).splitlines()
    assert "1,073,741,824 bytes" in message
    assert outcome == "True True True"
