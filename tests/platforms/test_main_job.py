"""What a newcomer does first, through the public interface. CI runs this on every platform."""

import ctypes
import json
import os
import re
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import irlab
from irlab import te
from irlab.explorer import graph_view
from irlab.render.graphs import graphs


def mapped(n, function, parallel=False, dtype="float32"):
    A = te.placeholder((n,), dtype, name="A")
    B = te.compute((n,), lambda i: function(A[i]), name="B")
    s = te.create_schedule(B.op)
    outer, inner = s[B].split(B.op.axis[0], factor=8)
    s[B].vectorize(inner)
    if parallel:
        s[B].parallel(outer)
    return s, [A, B]


def test_the_readmes_example_runs_a_simd_kernel():
    readme = (Path(__file__).parents[2] / "README.md").read_text("utf-8")
    names = {}
    exec(re.search(r"```python\n(.*?)```", readme, re.DOTALL)[1], names)
    assert names["b"].tolist() == [2] * 49
    assert re.search(r"\t(v?(add|mul)ps\s|f(add|mul)\S*\s+v\d)", names["kernel"].asm)


def test_a_failed_check_and_a_bad_argument_come_back_as_errors():
    A, at = te.placeholder((4,), name="A"), te.placeholder((2,), "int32", name="at")
    B = te.compute((2,), lambda i: A[at[i]], name="B")
    kernel, a = irlab.build(te.create_schedule(B.op), [A, at, B]), np.float32([5, 6, 7, 8])
    assert kernel(a, np.int32([3, 0])).tolist() == [8, 5]
    with pytest.raises(irlab.BoundsError, match="1234"):
        kernel(a, np.int32([1, 1234]), np.empty(2, "float32"))
    with pytest.raises(irlab.ArgumentError, match="float64"):
        kernel(a.astype("float64"), np.int32([3, 0]), np.empty(2, "float32"))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_a_kernel_can_call_the_c_library(dtype):
    x = np.linspace(-1000, 1000, 49).astype(dtype)
    remainder = irlab.build(*mapped(49, lambda x: te.truncmod(x, 7.5), dtype=dtype))
    np.testing.assert_array_equal(remainder(x), np.fmod(x, np.array(7.5, dtype)))


def test_a_parallel_loop_is_right():
    kernel, x = irlab.build(*mapped(1 << 18, te.sqrt, True)), np.arange(1 << 18, dtype="float32")
    for _ in range(10):
        np.testing.assert_array_equal(kernel(x), np.sqrt(x))


@pytest.mark.skipif("IRLAB_NUM_THREADS" in os.environ, reason="that sets the number of threads")
def test_a_parallel_loop_uses_every_core():
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    cores, seen, everyone = min(cores, 256), set(), threading.Event()

    @ctypes.CFUNCTYPE(ctypes.c_int32)
    def wait_for_the_others():
        seen.add(threading.get_native_id())
        if len(seen) == cores:
            everyone.set()
        assert everyone.wait(60)
        return 0

    B = te.compute((cores,), lambda i: te.call_extern("int32", "wait") + i, name="B")
    s = te.create_schedule(B.op)
    s[B].parallel(B.op.axis[0])
    assert irlab.build(s, [B], externs={"wait": wait_for_the_others})().tolist() == [*range(cores)]
    assert len(seen) == cores


@pytest.mark.parametrize(("n", "space"), [(3000, "stack"), (200_000, "heap")])
def test_scratch_memory(n, space):
    A = te.placeholder((n,), name="A")
    B = te.compute((n,), lambda i: A[i] * 3, name="B")
    C = te.compute((n,), lambda i: B[n - 1 - i] + 1, name="C")
    kernel, a = irlab.build(te.create_schedule(C.op), [A, C]), np.arange(n, dtype="float32")
    assert f"B = {space}(" in str(kernel.lowering)
    np.testing.assert_array_equal(kernel(a), a[::-1] * 3 + 1)


def test_the_explorer_checks_and_times_each_toggle():
    w = irlab.explore(*mapped(49, te.exp))
    assert w.result.ok and "ramp" in str(w.lowering)
    w.toggle(1)
    assert w.result.ok and w.result.seconds > 0 and "ramp" not in str(w.lowering)
    w.close()


def test_an_export_has_an_object_for_this_systems_linker(tmp_path):
    kernel = irlab.build(*mapped(49, te.exp, parallel=True))
    assert {".ir", ".ll", ".s", ".h", ".dot", ".html"} <= {
        x.suffix for x in kernel.export(tmp_path)
    }
    formats = {"linux": ["7f45"], "darwin": ["cffa"], "windows": ["6486", "64aa"]}
    (magic,) = [starts for system, starts in formats.items() if system in kernel.target.triple]
    assert (tmp_path / "main.o").read_bytes()[:2].hex() in magic


def test_without_graphviz_an_export_keeps_the_dot_files_and_says_why(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    kernel = irlab.build(*mapped(49, te.exp))
    names = {path.name for path in kernel.export(tmp_path)}
    assert {"loops.dot", "main.o", "report.html"} <= names and "loops.svg" not in names
    omitted = json.loads((tmp_path / "manifest.json").read_text("utf-8"))["omitted"]
    for text in (omitted["loops.svg"], (tmp_path / "report.html").read_text("utf-8")):
        assert "pygraphviz does not load" in text
    assert "digraph dataflow" in graph_view(kernel)._panel
    with pytest.raises(irlab.Error, match="apt install"):
        _ = graphs(kernel.lowering)["axes"].svg
