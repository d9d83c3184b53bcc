import multiprocessing
import sys
import threading

import pytest
import torch

from kanbench.nn.fast import threads

ENOUGH = 10**9


@pytest.fixture(params=["openmp", "pool"])
def three_threads(request, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    if request.param == "pool":
        monkeypatch.setattr(threads, "_openmp", lambda process: None)
    elif sys.platform != "linux":
        pytest.skip("the kernels use torch's own threads only on Linux")
    return request.param


def spans_and_threads():
    barrier, seen = threading.Barrier(3, timeout=30), {}

    def kernel(start, stop):
        barrier.wait()  # which only three threads at once can pass
        seen[start, stop] = threading.current_thread().name

    threads.run(kernel, (), 10, ENOUGH)
    return seen


def test_each_span_runs_once_on_a_thread_of_its_own(three_threads):
    seen = spans_and_threads()
    assert sorted(seen) == [(0, 3), (3, 6), (6, 10)]
    assert sum(name.startswith("kanbench") for name in seen.values()) == {"openmp": 0, "pool": 2}[three_threads]


@pytest.mark.parametrize(("error", "in_caller"), [(MemoryError, False), (KeyboardInterrupt, True)])
def test_an_error_in_any_thread_reaches_the_caller(three_threads, error, in_caller):
    barrier, caller = threading.Barrier(3, timeout=30), threading.get_ident()

    def kernel(start, stop):
        barrier.wait()
        if (threading.get_ident() == caller) == in_caller:
            raise error

    with pytest.raises(error):
        threads.run(kernel, (), 3, ENOUGH)
    assert len(spans_and_threads()) == 3


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks safely")
def test_a_forked_process_gets_threads_of_its_own(three_threads):
    spans_and_threads()
    child = multiprocessing.get_context("fork").Process(target=spans_and_threads, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0
