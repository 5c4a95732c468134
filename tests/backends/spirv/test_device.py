"""Whatever happens to the device's process, this one goes on."""

import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import irlab
from irlab import gallery, te
from irlab.backends.spirv.loader.device import WORKER
from irlab.runtime import timing
from tests.backends.spirv.shaders import build, on_grid
from tests.tools import need_vulkan

ONES = np.ones(4, "float32")


@pytest.fixture
def fake_wgpu(tmp_path, monkeypatch):
    """Has the next worker import this source in place of wgpu."""

    def install(source):
        (tmp_path / "wgpu.py").write_text(source)
        monkeypatch.setenv("PYTHONPATH", str(tmp_path))
        WORKER.shut_down()

    yield install
    WORKER.shut_down()


NO_ADAPTER = """
class gpu:
    def request_adapter_sync(**options):
        raise RuntimeError("no adapter")
"""


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("raise ImportError", r"irlab\[vulkan\]"),
        (NO_ADAPTER, "finds no device"),
        ("import os; os.write(1, b'last words'); os._exit(1)", "process ended. last words"),
    ],
    ids=["no wgpu", "no device", "the driver dies"],
)
def test_only_a_call_needs_a_device(fake_wgpu, source, words):
    fake_wgpu(source)
    kernel = gallery.add_one(4).build("spirv")
    assert "OpEntryPoint" in kernel.asm
    with pytest.raises(irlab.TargetError, match=words):
        kernel(ONES)


def test_an_interrupt_ends_the_worker(fake_wgpu):
    fake_wgpu("import time; time.sleep(60)")
    kernel = gallery.add_one(4).build("spirv")
    with WORKER.turn() as gpu:
        threading.Timer(0.5, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        kernel(ONES)
    assert gpu.process.poll() is not None


def test_a_worker_that_has_ended_is_replaced():
    kernel = build(*gallery.add_one(4))
    with WORKER.turn() as gpu:
        gpu.process.kill()
        gpu.process.wait()
    np.testing.assert_array_equal(kernel(ONES), ONES + 1)


def test_an_array_too_large_for_the_device_is_refused_before_it_is_made():
    A, n = te.placeholder((4,), name="A"), 1 << 40
    huge = te.compute((n,), lambda i: A[i % 4], name="huge")
    B = te.compute((2,), lambda i: huge[i * (n - 1)], name="B")
    with pytest.raises(irlab.TargetError, match=f"huge takes {4 * n} bytes"):
        build(on_grid(B), [A, B])(ONES)


def test_threads_take_turns():
    kernel = build(*gallery.add_one(4))
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(kernel, [ONES * n for n in range(20)]))
    np.testing.assert_array_equal(results, [ONES * n + 1 for n in range(20)])


FORKING = """
import os, sys, numpy as np
from irlab import gallery
kernel = gallery.add_one().build("spirv")
def show(x):
    print(kernel(np.float32([x]))[0], flush=True)
show(1)
if os.fork() == 0:
    show(2)
    sys.exit()
assert os.wait()[1] == 0
show(3)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_gets_its_own_worker_and_leaves_the_parents():
    need_vulkan()
    command = [sys.executable, "-c", FORKING]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    assert (done.stdout.split(), done.returncode) == (["2.0", "3.0", "4.0"], 0), done.stderr


def test_scratch_whose_size_wraps_to_nothing_is_refused():
    n, P = te.var("n", "int64"), te.placeholder((1,), "int32", name="P")
    huge = te.compute((n, n), lambda i, j: (i + j).astype("float32"), name="huge")
    B = te.compute((1,), lambda i: huge[P[i], P[i]], name="B")
    with pytest.raises(irlab.TargetError, match=f"huge takes {4 << 64} bytes"):
        build(on_grid(B), [n, P, B])(1 << 32, np.int32([1]))


def test_a_kernel_with_no_dispatch_can_be_timed(monkeypatch):
    monkeypatch.setattr(timing, "_SHORTEST_SAMPLE", 0.05)  # as on a machine that answers quickly
    A = te.placeholder((0,), name="A")
    B = te.compute((0,), lambda i: A[i], name="B")
    kernel = build(te.create_schedule(B.op), [A, B])
    assert kernel.launch["dispatches"] == []
    assert kernel.benchmark(ONES[:0], budget=0.1).min > 0
