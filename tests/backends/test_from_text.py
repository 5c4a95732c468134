"""A back end needs only the IR: no schedule, no args and no origins."""

import json
import pickle
import re
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import irlab
from irlab import gallery, targets
from irlab.backends import registry
from irlab.backends.base import Exported, Listing
from tests.backends.spirv.shaders import validate
from tests.tools import need_vulkan

X = np.arange(16, dtype="float32")


def program(*lines, backend="spirv"):
    head = f"def main(A: float32[16], B: float32[16]) -> B after storage for {backend}:"
    return irlab.parse("\n    ".join([head, *lines]))


@pytest.mark.parametrize("target", ["host", "spirv"])
def test_a_kernel_from_text_does_what_any_kernel_does(target, tmp_path):
    if target == "spirv":
        need_vulkan()
    text = str(gallery.add_one(16).build(target).lowering.snapshots["tails"])
    kernel = irlab.build(irlab.parse(text.replace("+ 1.0", "+ 3.0")))
    assert str(kernel.target) == target
    for each in (kernel, pickle.loads(pickle.dumps(kernel))):
        np.testing.assert_array_equal(each(X), X + 3)
    assert kernel.benchmark(X, budget=0).min > 0
    assert "Kernel" in kernel._repr_mimebundle_()["text/html"]
    names = {path.name for path in kernel.export(tmp_path)}
    assert {"main.spv" if target == "spirv" else "main.o", "main.mlir", "report.html"} <= names
    assert "main.linalg.mlir" not in names
    assert json.loads((tmp_path / "manifest.json").read_text())["edited_stages"] == ["tails"]


@pytest.mark.parametrize("example", [gallery.csr_matmul, gallery.partial_sums])
def test_dispatches_are_the_same_without_origins(example):
    kernel = example().build("spirv")
    parsed = irlab.build(irlab.parse(str(kernel.lowering)))
    assert len(kernel.launch["dispatches"]) > 1
    assert parsed.launch["dispatches"] == kernel.launch["dispatches"]


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (
            ["for i in range(4):", "    B[ramp(i, 4, 4)] = A[ramp(i*3 + 1, 1, 4)]"],
            [X[i * 3 + 1 + lane] for lane in range(4) for i in range(4)],
        ),
        (
            [
                "for i in bound(16, 'blockIdx.x'):",
                "    for j in bound(i // 16 + 1, 'blockIdx.y'):",
                "        for k in bound(1, 'vthread'):",
                "            B[i] = A[i + j + k]",
            ],
            X,
        ),
        (
            [
                "t = heap(float32[1])",
                "t[0] = A[1]",
                "old = t[0]",
                "t[0] = A[2]",
                "for i in range(16):",
                "    B[i] = old + t[0]",
            ],
            np.full(16, 3),
        ),
    ],
    ids=["vectors that straddle elements", "a grid that varies", "a value read before a write"],
)
def test_spirv_runs_what_no_schedule_gives(lines, expected):
    need_vulkan()
    np.testing.assert_array_equal(validate(irlab.build(program(*lines)))(X), expected)


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        (["B[ramp(0, 1, 16)] = A[ramp(0, 1, 16)]"], "Line 2 needs a vector of 16 lanes"),
        (["B[0, mask=A[0] < 1.0] = 2.0"], "Line 2 needs a mask"),
        (
            ["r = register(float32[1])", "for i in bound(16, 'threadIdx.x'):", "    B[i] = r[0]"],
            "r is in one thread's registers",
        ),
        (
            ["B[0] = 1.0", "b = B[0]", "for i in bound(16, 'threadIdx.x'):", "    B[i] = b + 1.0"],
            "B has changed",
        ),
        (
            [
                "for i in bound(4, 'threadIdx.x'):",
                "    for j in bound(4, 'threadIdx.x'):",
                "        B[i*4 + j] = 1.0",
            ],
            "j is inside another loop that is bound",
        ),
    ],
)
def test_what_spirv_cannot_emit_is_refused(lines, words):
    with pytest.raises(irlab.TargetError, match=re.escape(words)):
        irlab.build(program(*lines))


def test_a_new_back_end_is_an_object_and_a_name(monkeypatch, tmp_path):
    toy = replace(
        registry.get_backend("spirv"),
        name="toy",
        default_target="toy",
        emit=lambda function, target, externs: f"code of {function.name}",
        load=lambda code: SimpleNamespace(call=lambda x: (code, x)),
        listings={"asm": Listing("Toy code", "ssa", str.upper)},
        export=lambda code: Exported([("toy", "assembly", code)], {"toy": True}),
        attributes={"words": str.split},
    )
    monkeypatch.setitem(registry._MODULES, "toy", SimpleNamespace(BACKEND=toy))
    monkeypatch.setattr(targets, "_GPUS", (*targets._GPUS, "toy"))
    try:
        kernel = gallery.add_one(16).build("toy")
        assert kernel.target.is_gpu and not hasattr(kernel, "spirv")
        assert (kernel(1), kernel.asm) == (("code of main", 1), "CODE OF MAIN")
        assert kernel.words == ["code", "of", "main"]
        assert "Toy code" in kernel._repr_mimebundle_()["text/html"]
        kernel.export(tmp_path)
        assert (tmp_path / "main.toy").read_text() == "code of main\n"
        assert "Toy code" in (tmp_path / "report.html").read_text("utf-8")
    finally:
        targets._target.cache_clear()
