"""Heap intermediates: reused after their last use, kept between calls, freed with the kernel."""

import ctypes
import gc
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import irlab
from irlab import te
from irlab.backends.cpu.loader import jit
from tests.backends.cpu import handmade as hand


def chain(stages):
    """Each stage reverses the one before and adds 1, which cannot be done in place."""
    n = te.size_var("n")
    tensors = [te.placeholder((n,), name="A")]
    for number in range(stages):
        tensors.append(te.compute((n,), lambda i: tensors[-1][n - 1 - i] + 1, name=f"T{number}"))
    return irlab.build(te.create_schedule(tensors[-1].op), [tensors[0], tensors[-1]])


def in_a_new_process(measure):
    done = hand.run_python(f"from {__name__} import *; print({measure.__name__}())")
    assert done.returncode == 0, done.stderr
    return float(done.stdout)


def status_megabytes(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def peak_of_a_long_chain():
    kernel, a, out = chain(12), np.ones(10 << 20, "float32"), np.ones(10 << 20, "float32")
    kernel(a[:9], out[:9])
    before = status_megabytes("VmRSS")
    kernel(a, out)
    assert (out == 13).all()
    return status_megabytes("VmHWM") - before


def kept_after_many_sizes():
    kernel, a, out = chain(4), np.ones(12 << 20, "float32"), np.ones(12 << 20, "float32")
    kernel(a[:9], out[:9])
    before = status_megabytes("VmRSS")
    for n in (1000, 1 << 18, 1 << 20, 3 << 20, 7 << 20, 12 << 20):
        kernel(a[:n], out[:n])
    return status_megabytes("VmRSS") - before


def kept_after_the_kernel():
    gc.disable()
    kernel, a, out = chain(3), np.ones(12 << 20, "float32"), np.ones(12 << 20, "float32")
    kernel(a[:9], out[:9])
    before, call = status_megabytes("VmRSS"), kernel.__call__
    kernel(a, out)
    del kernel
    at_once = status_megabytes("VmRSS")
    call(a, out)
    assert (out == 4).all()
    del call
    gc.collect()
    return max(at_once, status_megabytes("VmRSS")) - before


def a_child_forked_while_the_lists_are_locked():
    kernel, a = chain(3), np.ones(1 << 16, "float32")
    kernel(a)
    lock = ctypes.c_int32.from_address(jit._scratch().address("irlab.scratch_lock"))
    lock.value = 1
    assert (kernel(a) == 4).all()  # it does without the lists
    if not (child := os.fork()):
        is_right = (kernel(a) == 4).all()
        del kernel  # which waits for the lock
        os._exit(0 if is_right else 1)
    lock.value = 0
    return os.waitpid(child, 0)[1]


on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@on_linux
def test_a_long_chain_holds_two_intermediates_at_a_time():
    assert 70 < in_a_new_process(peak_of_a_long_chain) < 110  # each is 40 MB, and there are 11


@on_linux
def test_only_as_many_blocks_are_kept_as_one_call_needs():
    assert in_a_new_process(kept_after_many_sizes) < 128  # two of 48 MB, and not all 186


@on_linux
def test_the_memory_goes_with_the_kernel():
    assert in_a_new_process(kept_after_the_kernel) < 8


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_of_fork_inherits_no_lock():
    assert in_a_new_process(a_child_forked_while_the_lists_are_locked) == 0


def test_large_intermediates_of_unlike_sizes_are_reused():
    resource = pytest.importorskip("resource")
    A = last = te.placeholder((1 << 10,), name="A")
    for n in (9 << 20, 1 << 16, 1 << 17, 20 << 20, 1 << 10):
        last = te.compute((n,), lambda i, x=last: x[i % x.shape[0]] + 1)
    s = te.create_schedule(last.op)
    for stage in s.stages[:-1]:
        stage.keep_shape()
    kernel, a = irlab.build(s, [A, last]), np.zeros(A.shape, "float32")
    out = kernel(a)
    kernel(a, out)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    kernel(a, out)
    assert resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before < 20  # even huge pages: 58
    assert (out == 5).all()


def test_the_allocator_is_compiled_only_for_a_kernel_that_uses_it(monkeypatch):
    asked, scratch = [], jit._scratch
    monkeypatch.setattr(jit, "_scratch", lambda: asked.append(True) or scratch())
    assert chain(1)(np.float32([1, 2])).tolist() == [3, 2]
    assert not asked
    assert chain(2)(np.float32([1, 2])).tolist() == [3, 4]
    assert asked


def test_later_calls_touch_no_new_pages():
    resource = pytest.importorskip("resource")
    kernel, a = chain(8), np.ones(1 << 18, "float32")
    out = kernel(a)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    for _ in range(50):
        kernel(a, out)
    assert resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before < 500  # or 256 a stage


def test_a_tensor_that_is_read_again_later_outlives_the_stages_between():
    A = te.placeholder((1 << 16,), name="A")
    first = last = te.compute(A.shape, lambda i: A[i] * 3, name="first")
    for _ in range(4):
        last = te.compute(A.shape, lambda i, x=last: x[i] + 1)
    out = te.compute(A.shape, lambda i: first[i] * last[i], name="out")
    a = np.arange(1 << 16, dtype="float32") % 100
    result = irlab.build(te.create_schedule(out.op), [A, out])(a)
    np.testing.assert_array_equal(result, 3 * a * (3 * a + 4))


def test_threads_never_share_a_block():
    kernel = chain(6)

    def work(seed):
        rng = np.random.default_rng(seed)
        for _ in range(200):
            a = rng.integers(0, 1000, rng.integers(0, 60_000)).astype("float32")
            np.testing.assert_array_equal(kernel(a), a + 6)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(work, range(4)))
