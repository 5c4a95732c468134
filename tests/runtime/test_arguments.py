"""The calling rules. The native entry and Python must accept, and refuse, the same calls."""

import array
import pickle
import sys

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

from irlab import ir
from irlab.errors import ArgumentError
from irlab.ir import build as b
from irlab.runtime.arguments import bind
from tests.backends.cpu import handmade as hand


@pytest.fixture(scope="module")
def add():
    """total = left + right, on n x m matrices of any strides."""
    n, m = ir.Var("n"), ir.Var("m")
    left, right, total = (
        hand.buffer(name, "float32", n, m, strides=[ir.Var(f"{name}_stride{k}") for k in (0, 1)])
        for name in ("left", "right", "total")
    )

    def element(i, j):
        x, y = (hand.load(each, b.flat_offset(each, (i, j))) for each in (left, right))
        yield hand.store(total, b.flat_offset(total, (i, j)), ir.Binary("+", x, y))

    body = [hand.loop("i", n, lambda i: [hand.loop("j", m, lambda j: element(i, j))])]
    return hand.kernel([left, right], [total], body)


def matrix(rows=3, columns=4):
    return np.arange(rows * columns, dtype="float32").reshape(rows, columns)


def python_frames(call, *args):
    frames = []
    sys.setprofile(lambda frame, event, _: event == "call" and frames.append(frame.f_code.co_name))
    try:
        call(*args)
    finally:
        sys.setprofile(None)
    return frames


class Tensor:
    """Another library's array, which offers DLPack and nothing else."""

    def __init__(self, data):
        self.__dlpack__, self.__dlpack_device__ = data.__dlpack__, data.__dlpack_device__


class OlderTensor(Tensor):
    """One from before DLPack had versions."""

    def __init__(self, data):
        super().__init__(data)
        self.__dlpack__ = lambda stream=None: data.__dlpack__()


VIEWS = {
    "compact": matrix,
    "transposed": lambda: matrix(4, 3).T,
    "sliced": lambda: matrix(6, 9)[::2, 1::2],
    "reversed": lambda: matrix()[::-1, ::-1],
}
WRAPPERS = {
    "unpickled": lambda x: x.view(pickle.loads(pickle.dumps(x.dtype))),
    "subclass": lambda x: x.view(np.recarray),
    "memoryview": memoryview,
    "dlpack": Tensor,
    "older dlpack": OlderTensor,
}


@pytest.mark.parametrize("view", VIEWS)
def test_plain_arrays_of_any_strides_run_no_python(add, view):
    x, out = VIEWS[view](), VIEWS[view]()
    row = np.broadcast_to(matrix()[1], (3, 4))
    assert python_frames(add, x, row, out) == []
    np.testing.assert_array_equal(out, x + row)


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_other_kinds_of_array_are_used_in_place(add, wrapper):
    x, out = VIEWS["sliced"](), VIEWS["transposed"]()
    assert add(*map(WRAPPERS[wrapper], (x, x, out))) is None
    np.testing.assert_array_equal(out, x + x)


def test_the_inputs_alone_give_a_fresh_output_each_time(add):
    shapes = [(3, 4), (3, 4), (4, 3), (0, 5), (0, 5), (200, 200), (200, 200), (3, 4)]
    results = [add(matrix(*shape), matrix(*shape) + n) for n, shape in enumerate(shapes)]
    for n, (shape, result) in enumerate(zip(shapes, results, strict=True)):
        np.testing.assert_array_equal(result, matrix(*shape) * 2 + n, strict=True)
        assert result.flags.c_contiguous
    with pytest.raises(ArgumentError, match="right must be float32"):
        add(matrix(), matrix().astype("int32"))


def unaligned():
    return np.zeros(49, "uint8")[1:].view("float32").reshape(3, 4)


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (lambda: matrix().astype("float64"), "must be float32, but the array is float64"),
        (lambda: matrix().astype("int32"), "must be float32"),
        (lambda: matrix().astype(matrix().dtype.newbyteorder()), "byte order"),
        (lambda: matrix().ravel(), "must have rank 2"),
        (lambda: matrix(3, 5), r"shape\[1\] is 5, not 4"),
        (lambda: matrix().tolist(), "not a list"),
        (lambda: None, "not a NoneType"),
        (lambda: array.array("d", [0] * 12), "must be float32"),
        (lambda: np.zeros((3, 4), "f4,u1")["f0"], "stride of 20 bytes|stride of 5 bytes"),
        (unaligned, "aligned to 4 bytes"),
    ],
)
def test_a_bad_array_is_named_before_anything_is_written(add, bad, message):
    out = matrix()
    with pytest.raises(ArgumentError, match=f"^right.*({message})"):
        add(matrix(), bad(), out)
    with pytest.raises(ArgumentError, match=f"^total.*({message})"):
        add(matrix(), matrix(), bad())
    np.testing.assert_array_equal(out, matrix())


def test_a_wrong_count_shows_both_ways_to_call(add):
    for count in (0, 1, 4):
        with pytest.raises(ArgumentError, match=r"\(left, right, total\).*\(left, right\)"):
            add(*[matrix()] * count)


def test_outputs_must_be_writable(add):
    out = matrix()
    out.flags.writeable = False
    for readonly in (out, memoryview(out), Tensor(out)):
        with pytest.raises(ArgumentError, match="total is an output, but the array is read-only"):
            add(matrix(), matrix(), readonly)


def test_a_call_is_refused_exactly_when_the_output_overlaps_something(add):
    rng = np.random.default_rng(0)
    outcomes = set()
    for _ in range(3000):
        memory = np.arange(200, dtype="float32")
        shape = rng.integers(1, 4, 2)
        views = [
            as_strided(memory[rng.integers(80, 110) :], shape, 4 * rng.integers(-6, 7, 2))
            for _ in range(3)
        ]
        x, y, out = (view.ravel().tolist() for view in views)  # each element is its own position
        overlaps = len(set(out)) < len(out) or not set(out).isdisjoint(x + y)
        outcomes.add(overlaps)
        if overlaps:
            with pytest.raises(ArgumentError, match=r"total.*overlap"):
                add(*views)
            np.testing.assert_array_equal(memory, np.arange(200))
        else:
            add(*views)
            np.testing.assert_array_equal(views[2].ravel(), np.add(x, y))
    assert outcomes == {False, True}


def test_strides_that_do_not_matter_are_ignored(add):
    row = as_strided(matrix(1, 4), (1, 4), (3, 4))
    np.testing.assert_array_equal(add(row, row), matrix(1, 4) * 2)
    empty = matrix()[:0]
    assert add(empty, empty, empty) is None


def test_symbols_count_elements(add):
    bound = bind(add.lowering.function, [VIEWS["reversed"](), VIEWS["sliced"]()])
    assert list(bound.symbols.values()) == [3, 4, -4, -1, 18, 2, 4, 1]


def echo(dtype):
    y = hand.buffer("y", dtype)
    x = ir.Var("x", y.type)
    return hand.kernel([x], [y], [hand.store(y, 0, x)])


@pytest.mark.parametrize(
    ("dtype", "good", "bad"),
    [
        ("int8", [-128, 127, True, np.int64(5), np.array(7)], [128, -129, 1.0, 1 << 70, "1"]),
        ("uint64", [0, 2**63 - 1, 2**64 - 1], [-1, 2**64]),
        ("int64", [-(2**63), 2**63 - 1], [2**63]),
        ("bool", [False, True, 1, np.True_], [2, 0.5]),
        ("float16", [0.1, 65504.0, 3, np.inf, np.nan], [1e5, 10**400]),
        ("float32", [0.1, -3e38, np.float64(0.3), -np.inf], [-1e39, np.ones(1), None, 1j]),
        ("float64", [0.1, 1e308, 2**60], [10**400]),
    ],
)
def test_scalars(dtype, good, bad):
    run, out = echo(dtype), np.empty((), dtype)
    assert python_frames(run, good[0], out) == []
    for value in good:
        run(value, out)
        np.testing.assert_array_equal([out, run(value)], [np.array(value, dtype)] * 2)
    for value in bad:
        with pytest.raises(ArgumentError, match=r"^x (must be|is out of range)"):
            run(value, out)
    with pytest.raises(ArgumentError, match="y is an output"):
        run(good[0], out[()])


@pytest.mark.parametrize("strides", [(8, 2), (1, 3), (-4, 1), (4, -1)])
def test_an_allocated_output_has_its_declared_layout(strides):
    y = hand.buffer("y", "int16", 3, 4, strides=strides, alignment=256)
    cells = [(ir.Const(i), ir.Const(j)) for i in range(3) for j in range(4)]
    body = [hand.store(y, b.flat_offset(y, at), b.const(n, y.type)) for n, at in enumerate(cells)]
    run = hand.kernel([], [y], body)
    for result in (run(), run()):
        assert (result.ctypes.data % 256, result.strides) == (0, (2 * strides[0], 2 * strides[1]))
        np.testing.assert_array_equal(result, matrix())


def test_an_output_whose_shape_no_input_gives_must_be_passed():
    n, m = ir.Var("n"), ir.Var("m")
    x = hand.buffer("x", "float32", n)
    with pytest.raises(ArgumentError, match="shape of y depends on m"):
        hand.kernel([x], [hand.buffer("y", "float32", m)], [])(np.ones(2, "float32"))
    with pytest.raises(ArgumentError, match=r"y would have the shape \(-1,\)"):
        hand.kernel([x], [hand.buffer("y", "float32", b.sub(n, 3))], [])(np.ones(2, "float32"))
    with pytest.raises(MemoryError, match="for y"):
        hand.kernel([n], [hand.buffer("y", "float32", n, n)], [])(1 << 40)


def test_more_arguments_than_the_native_entry_has_room_for():
    inputs, y = [hand.buffer("x", "int32", 1) for _ in range(40)], hand.buffer("y", "int32", 40)
    run = hand.kernel(
        inputs, [y], [hand.store(y, n, hand.load(x, 0)) for n, x in enumerate(inputs)]
    )
    for _ in range(2):
        assert run(*[np.int32([n]) for n in range(40)]).tolist() == list(range(40))


def test_calls_leave_reference_counts_alone(add):
    x, out = matrix(), matrix()
    before = sys.getrefcount(x), sys.getrefcount(out)
    for _ in range(100):
        add(x, x, out)
        add(memoryview(x), x, out)
    assert (sys.getrefcount(x), sys.getrefcount(out)) == before


@pytest.mark.parametrize(
    ("flags", "hint"),
    [({"is_neg": lambda: True}, "resolve_neg"), ({"requires_grad": True}, "detach")],
)
def test_a_pytorch_tensor_that_is_more_than_its_memory_is_refused(add, flags, hint):
    tensor = Tensor(matrix())
    vars(tensor).update(is_neg=lambda: False, requires_grad=False)
    np.testing.assert_array_equal(add(matrix(), tensor), 2 * matrix())
    vars(tensor).update(flags)
    with pytest.raises(ArgumentError, match=rf"right .*\.{hint}\(\)"):
        add(matrix(), tensor)
