"""Each of Python's operators and NumPy's functions gives NumPy's value, or is refused."""

import math
import operator
import pickle
import warnings
from collections.abc import Iterable

import numpy as np
import pytest

import irlab
from irlab import ops, te
from irlab.checking.reference import evaluate

DATA = {
    te.placeholder(np.shape(values), np.asarray(values).dtype, name=name): np.asarray(values)
    for name, values in {
        "A": [[1.5, -2], [3, 0]],
        "B": [[1.5, 6.5], [-7, np.nan]],
        "N": np.int32([[7, 2], [0, 3]]),
        "flags": [[True, False], [True, True]],
        "Z": 2.0,
    }.items()
}
A, B, N, FLAGS, Z = DATA
size, scale = te.size_var("size"), te.var("scale", "float64")
SYMBOLS = {size._node: 3, scale._node: -1.5}
REFUSALS = (irlab.DefinitionError, TypeError)


def value_of(thing):
    """`thing`, with the values of every tensor and expression in it."""
    if isinstance(thing, te.Expr) and isinstance(thing, Iterable):  # a row, such as A[0]
        return np.array(value_of(list(thing)))
    if isinstance(thing, te.Expr):
        thing = te.compute((), lambda thing=thing: thing)
    if isinstance(thing, te.Tensor):
        return DATA[thing].copy() if thing in DATA else evaluate([thing], DATA, SYMBOLS)[0].values
    if isinstance(thing, np.ndarray) and thing.dtype == object:
        return value_of(thing.tolist())
    return [value_of(x) for x in thing] if isinstance(thing, list | tuple) else thing


def is_same(got, want):
    if isinstance(want, list | tuple):
        return len(got) == len(want) and all(map(is_same, got, want))
    if np.asarray(want).dtype.kind not in "biuf":
        return got == want
    return np.shape(got) == np.shape(want) and np.allclose(got, want, equal_nan=True)


def survey(functions, calls):
    """The names of the functions that gave a value, and each call whose value was wrong."""
    answered, wrong = set(), []
    with warnings.catch_warnings(action="ignore"):
        for args in calls:
            arrays = [value_of(x) for x in args]
            for name, function in functions.items():
                try:
                    want = function(*(x.copy() if type(x) is np.ndarray else x for x in arrays))
                except Exception:
                    continue  # NumPy has no value to compare with
                try:
                    got = value_of(function(*args))
                except REFUSALS:
                    continue
                answered.add(name)
                if not is_same(got, want):
                    wrong.append((name, args, got, want))
    return answered, wrong


ARITHMETIC = "add sub mul truediv floordiv mod pow lshift rshift matmul".split()  # noqa: SIM905
BINARY = [*ARITHMETIC, "and", "or", "xor"]
OPERATORS = {
    name: getattr(operator, f"__{name}__")
    for name in [*BINARY, *(f"i{x}" for x in BINARY), "lt", "le", "gt", "ge", "eq", "ne"]
}
BUILTINS = {
    f"{function.__module__}.{function.__name__}": function
    for function in [
        *(operator.neg, operator.pos, operator.invert, operator.not_, operator.index),
        *(operator.contains, abs, all, any, bool, complex, divmod, float, int, len, list, max),
        *(min, pow, range, round, sorted, sum),
        *(x for name, x in vars(math).items() if callable(x) and not name.startswith("_")),
    ]
}
NUMBERS = [2, 0.5, np.float32(3), np.int64(2), np.array(2.0), np.array([1.5, 2.0]), 1j]


@pytest.mark.parametrize(
    "kind",
    [[A, B, N, Z], [A[0, 1], B[1, 1], N[0, 0], size + 1, scale, te.const(2.5)]],
    ids=["tensors", "expressions"],
)
def test_pythons_operators_and_functions(kind):
    calls = [(x,) for x in kind] + list(zip(kind, kind[1:] + kind[:1], strict=True))
    calls += [(kind[2], kind[2]), (kind[2], 2, 5), (kind[:2],)]
    calls += [pair for x in NUMBERS for pair in ((kind[0], x), (x, kind[2]))]
    answered, wrong = survey(OPERATORS | BUILTINS, calls)
    assert wrong == []
    assert answered >= OPERATORS.keys() - {"matmul", "imatmul"}


def test_an_axis_takes_numpys_scalars_on_either_side():
    functions = [
        OPERATORS[name] for name in OPERATORS if "matmul" not in name and "truediv" not in name
    ]
    two, at = np.int64(2), np.arange(4)
    outs = te.compute((4,), lambda i: [x for f in functions for x in (f(two, i + 1), f(i, two))])
    got = irlab.build(te.create_schedule(outs[0].op), outs)()
    want = [x for f in functions for x in (f(two, at + 1), f(at.copy(), two))]
    np.testing.assert_array_equal(got, want)


#: These work on files, settings or text, or return memory as it happens to be.
NOT_ARITHMETIC = ("save", "load", "from", "genfrom", "set", "get", "show", "print", "info", "test")
NOT_ARITHMETIC += ("empty", "array2string", "array_repr", "array_str", "format", "bmat", "nested")
#: These ask about the Python object itself.
ABOUT_OBJECTS = ("isscalar", "iterable", "isfortran", "may_share_memory", "shares_memory")


def numpy_functions():
    found = {}
    for module in (np, np.linalg, np.fft):
        for name in module.__all__:
            function = getattr(module, name)
            is_left_out = name.startswith(NOT_ARITHMETIC) and not name.endswith("1d")
            if not callable(function) or is_left_out or name in ABOUT_OBJECTS:
                continue
            if isinstance(function, np.ufunc):
                for method in ("reduce", "accumulate", "outer", "at", "reduceat"):
                    found[f"{name}.{method}"] = getattr(function, method)
            if not isinstance(function, type) or issubclass(function, np.number | np.bool_):
                found[name if module is np else f"{module.__name__}.{name}"] = function
    return found


def test_every_numpy_function_of_tensors():
    calls = [(A,), (Z,), (FLAGS,), (A, B), (N, N), (FLAGS, FLAGS), (A, 2), (2, A), (N, 1), (Z, A)]
    calls += [(FLAGS, A, B), (A, 0, 1), (np.eye(2), A), ([A, B],), ([A, B], 0), (A[0, 0], A)]
    answered, wrong = survey(numpy_functions(), calls)
    assert wrong == []
    assert answered >= {"dot", "inner", "kron", "matmul", "transpose", "where", "shape", "size"}


def test_every_numpy_function_of_expressions():
    x, y, nan = A[0, 0], A[0, 1], B[1, 1]
    calls = [(x,), (nan,), (size,), (x, y), (x, 2), ([1.0, 2.0, 3.0], x), (True, x, y), (x, 0, 1)]
    calls += [(A[0],), (A[0], B[0])]
    answered, wrong = survey(numpy_functions(), calls)
    assert wrong == []
    assert answered >= {"convolve", "dot", "add", "less"}


def test_numpy_still_combines_lists_of_expressions():
    row, weights = [A[0, 0], A[0, 1]], np.array([0.1, 3.0])
    combined = [np.dot(weights, row), np.sum(row), np.prod((size, 2))]
    assert value_of(combined) == [1.5 * 0.1 - 6, -0.5, 6]
    assert value_of(sum(x * w for x, w in zip(A[0], weights, strict=True))) == 1.5 * 0.1 - 6


def test_tensors_stay_usable_as_keys_and_in_lists():
    args = [None, "A", 0, size, np.eye(2), FLAGS, B, A]
    assert (args.index(A), args.count(B), Z in args, A in args) == (7, 1, False, True)
    assert {A: 1, B: 2, size: 3}[B] == 2 and len({A, B, A}) == 2
    assert [A, B] == [A, B] != [B, A] and size in [A, size]
    assert [bool(x != A) for x in (A, te.placeholder((5,)))] == [False, True]
    assert np.array([A, B], dtype=object)[1] is B


def test_equality_of_tensors_is_a_tensor():
    out = ops.where(A == 0, B == B, A != B)
    s, args = pickle.loads(pickle.dumps((te.create_schedule(out.op), [A, B, out])))
    a, b = DATA[A], DATA[B]
    np.testing.assert_array_equal(irlab.build(s, args)(a, b), np.where(a == 0, b == b, a != b))


def test_a_tensor_of_rank_0_is_its_element_in_a_body():
    out = te.compute(
        (2,), lambda i: operator.lt(Z, A[i, 0]) + (N[0, i] == Z) * 2 + Z ** A[i, 1] * Z
    )
    np.testing.assert_array_equal(value_of(out), [0.5, 5])


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: np.exp(A), r"np\.exp cannot take the tensor A.*irlab\.ops"),
        (lambda: np.linalg.norm(A), r"np\.linalg\.norm cannot take the tensor A"),
        (lambda: np.add(A, B, dtype="float32"), r"np\.add with dtype="),
        (lambda: np.sum([A, B]), "NumPy cannot take the tensor A"),
        (lambda: np.nan_to_num(A[0, 0]), r"np\.nan_to_num cannot take the expression `A\[0, 0\]`"),
        (lambda: np.mean(A[0, 0]), r"np\.mean cannot take the expression"),
        (lambda: te.compute((2,), lambda i: np.mean([A[i, 0], A[i, 1]])), "NumPy's functions"),
        (lambda: max(A, B), "no truth value"),
        (lambda: list(te.placeholder((2, size), name="X")[0]), "X has shape"),
        (lambda: te.compute((2,), lambda i: 1 if Z == 2 else 0), "no truth value"),
    ],
)
def test_a_refusal_says_what_to_do(mistake, message):
    with pytest.raises(irlab.DefinitionError, match=message):
        mistake()
