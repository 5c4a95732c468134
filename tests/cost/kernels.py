"""Kernels that are each slow for one reason, whatever the machine."""

import irlab
from irlab import te

#: With a name other than "host", the model assumes a typical machine, so tests are repeatable.
TARGET = "llvm -mcpu=skylake-avx512"


def lowered(s, args, **options):
    return irlab.lower(s, args, target=TARGET, **options)


def vectorize(stage, axis, lanes=16):
    outer, lane = stage.split(axis, factor=lanes)
    stage.vectorize(lane)
    return outer


def polynomial(lanes=None, n=4096):
    A = te.placeholder((n,), name="A")
    B = te.compute((n,), lambda i: sum(A[i] * (A[i] + c) * c for c in range(2, 8)), name="B")
    s = te.create_schedule(B)
    if lanes:
        vectorize(s[B], B.op.axis[0], lanes)
    return s, [A, B]


def total(lanes=16, n=4096):
    A, k = te.placeholder((n,), name="A"), te.reduce_axis((0, n), name="k")
    S = te.compute((1,), lambda i: te.sum(A[k], axis=k), name="S")
    s = te.create_schedule(S)
    vectorize(s[S], k, lanes)
    return s, [A, S]


def product(n=96, depth=64, m=128, dtype="float32"):
    A, B = te.placeholder((n, depth), dtype, name="A"), te.placeholder((depth, m), dtype, name="B")
    k, wide = te.reduce_axis((0, depth), name="k"), "int32" if dtype == "int8" else dtype
    C = te.compute(
        (n, m), lambda i, j: te.sum(A[i, k].astype(wide) * B[k, j].astype(wide), axis=k), name="C"
    )
    return te.create_schedule(C), [A, B, C]


def blocked(rows=4, lanes=64, unroll=True, **sizes):
    s, args = product(**sizes)
    C = args[-1]
    io, jo, ii, ji = s[C].tile(*C.op.axis, rows, lanes)
    s[C].reorder(io, jo, C.op.reduce_axis[0], ii, ji)
    s[C].vectorize(ji)
    if unroll:
        s[C].unroll(ii)
    return s, args


def copy(n=1 << 25):
    A = te.placeholder((n,), name="A")
    B = te.compute((n,), lambda i: A[i] + 1, name="B")
    s = te.create_schedule(B)
    vectorize(s[B], B.op.axis[0])
    return s, [A, B]


def transposed(n=64):
    A = te.placeholder((n, n), name="A")
    B = te.compute((n, n), lambda i, j: A[j, i], name="B")
    s = te.create_schedule(B)
    vectorize(s[B], B.op.axis[1])
    return s, [A, B]


def by_columns(n=2048):
    A = te.placeholder((n, n), name="A")
    B = te.compute((n, n), lambda i, j: A[i, j] * 2, name="B")
    s = te.create_schedule(B)
    s[B].reorder(*B.op.axis[::-1])
    return s, [A, B]


def window(inline=True, n=64, m=256):
    X = te.placeholder((n + 8, m), name="X")
    E = te.compute(X.shape, lambda y, x: te.exp(X[y, x]), name="E")
    Y = te.compute((n, m), lambda y, x: sum(E[y + r, x] for r in range(9)), name="Y")
    s = te.create_schedule(Y)
    vectorize(s[Y], Y.op.axis[1])
    if inline:
        s[E].compute_inline()
    else:
        s[E].compute_at(s[Y], Y.op.axis[0])
        vectorize(s[E], E.op.axis[1])
    return s, [X, Y]


def tiny():
    A = te.placeholder((1,), name="A")
    B = te.compute((1,), lambda i: A[i] + 1, name="B")
    return te.create_schedule(B), [A, B]


def attention(heads=2, n=64, depth=32):
    Q, K, V = (te.placeholder((heads, n, depth), name=name) for name in "QKV")
    d, a, b, c = (
        te.reduce_axis((0, x), name) for x, name in zip((depth, n, n, n), "dabc", strict=True)
    )
    S = te.compute((heads, n, n), lambda h, i, j: te.sum(Q[h, i, d] * K[h, j, d], axis=d), name="S")
    top = te.compute((heads, n), lambda h, i: te.max(S[h, i, a], axis=a), name="top")
    E = te.compute(S.shape, lambda h, i, j: te.exp(S[h, i, j] - top[h, i]), name="E")
    Z = te.compute((heads, n), lambda h, i: te.sum(E[h, i, b], axis=b), name="Z")
    M = te.compute(Q.shape, lambda h, i, e: te.sum(E[h, i, c] * V[h, c, e], axis=c), name="M")
    Y = te.compute(Q.shape, lambda h, i, e: M[h, i, e] / Z[h, i], name="Y")
    return te.create_schedule(Y), [Q, K, V, Y]
