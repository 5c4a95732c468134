"""TVM tensor expressions with hand-written s_tir schedules for the host CPU."""

from functools import reduce
from operator import add
from typing import Any

import tvm
from tvm import te
from tvm.s_tir import Schedule
from tvm.target import codegen
from workloads import ALPHA, ONLY_AVX2, Array, Bound, register_tile, sum_steps

VERSION = f"tvm {tvm.__version__}"
CPU = "x86-64-v3" if ONLY_AVX2 else codegen.llvm_get_system_cpu()
TARGET = tvm.target.Target({"kind": "llvm", "mcpu": CPU})
LANES = 16 if codegen.target_has_features("avx512f", TARGET) else 8


def _inputs(*arrays: Array) -> list[te.Tensor]:
    return [te.placeholder(a.shape, str(a.dtype), f"in{i}") for i, a in enumerate(arrays)]


def _schedule(*tensors: te.Tensor) -> Schedule:
    return Schedule(te.create_prim_func(tensors))


def _loops(s: Schedule, name: str) -> list[Any]:
    return list(s.get_loops(s.get_sblock(name)))


def _vectorize(s: Schedule, loop: Any, width: int = LANES) -> None:
    s.vectorize(s.split(loop, [None, width])[1])


def _compile(s: Schedule, *arrays: Array) -> Bound:
    kernel = tvm.tirx.build(s.mod, target=TARGET)["main"]
    return kernel, tuple(map(tvm.runtime.from_dlpack, arrays))


def _reduce_rows(src: te.Tensor, reducer: Any, width: int, name: str) -> te.Tensor:
    """Reduce each row to `width` lanes, then to one vector, then to a scalar."""
    rows, cols = src.shape
    k = te.reduce_axis((0, cols // width))
    v, lane = te.reduce_axis((0, width // LANES)), te.reduce_axis((0, LANES))
    wide = te.compute((rows, width), lambda i, j: reducer(src[i, k * width + j], k), f"{name}_wide")
    one = te.compute((rows, LANES), lambda i, j: reducer(wide[i, v * LANES + j], v), f"{name}_one")
    return te.compute((rows,), lambda i: reducer(one[i, lane], lane), name)


def _schedule_rows(s: Schedule, name: str, row: Any) -> None:
    for stage in (f"{name}_one", f"{name}_wide"):
        s.compute_at(s.get_sblock(stage), row, preserve_unit_loops=True)
        j, k = _loops(s, stage)[-2:]
        s.reorder(k, j)
        s.vectorize(j)


def call(a: Array, out: Array) -> Bound:
    (src,) = _inputs(a)
    return _compile(_schedule(src, te.compute((1,), lambda i: src[i] + 1)), a, out)


def call_3(a: Array, b: Array, out: Array) -> Bound:
    x, y = _inputs(a, b)
    return _compile(_schedule(x, y, te.compute(out.shape, lambda i: x[i] + y[i])), a, b, out)


def _sum_rows(a: Array, out: Array, vectors: int, streams: int = 1) -> Bound:
    (src,), length = _inputs(a), a.shape[1] // streams
    folded = te.compute(
        (len(a), length),
        lambda i, j: reduce(add, [src[i, n * length + j] for n in range(streams)]),
        "folded",
    )
    s = _schedule(src, _reduce_rows(folded, te.sum, vectors * LANES, "out"))
    s.compute_inline(s.get_sblock("folded"))
    _schedule_rows(s, "out", _loops(s, "out")[0])
    for stage in ("out_one", "out_wide"):
        s.decompose_reduction(s.get_sblock(stage), _loops(s, stage)[-2])
    return _compile(s, a, out)


def sum_16k(a: Array, out: Array) -> Bound:
    return _sum_rows(a[None], out, 8)


def sum_16m(a: Array, out: Array) -> Bound:
    return _sum_rows(a[None], out, *sum_steps(LANES))


def rowsum(a: Array, out: Array) -> Bound:
    return _sum_rows(a, out, 4)


def csr_spmm(data: Array, indices: Array, indptr: Array, dense: Array, out: Array) -> Bound:
    val, idx, ptr, src = _inputs(data, indices, indptr, dense)

    rows, cols = out.shape
    # LLVM scalarises a loop-carried vector whose length is no power of two.
    width = 1 << (cols - 1).bit_length()
    padded = te.compute((len(dense), width), lambda p, j: src[p, te.min(j, cols - 1)], "padded")

    def row(i: Any, j: Any) -> Any:
        k = te.reduce_axis((0, ptr[i + 1] - ptr[i]))
        return te.sum(val[ptr[i] + k] * padded[idx[ptr[i] + k], j], k)

    acc = te.compute((rows, width), row, "acc")
    s = _schedule(val, idx, ptr, src, te.compute(out.shape, lambda i, j: acc[i, j], "out"))
    i, j = _loops(s, "acc_l1")
    s.reverse_compute_at(s.get_sblock("out"), i)
    s.vectorize(j)
    s.decompose_reduction(s.get_sblock("acc"), _loops(s, "acc")[-1])
    s.vectorize(_loops(s, "out")[-1])
    s.unroll(_loops(s, "padded")[-1])
    return _compile(s, data, indices, indptr, dense, out)


def resize_f16(a: Array, out: Array) -> Bound:
    a, out = a.view("uint16"), out.view("uint32")
    (src,) = _inputs(a)
    twice = te.const(0x10001, "uint32")
    pairs = te.compute(out.shape, lambda c, y, x: src[c, y // 2, x].astype("uint32") * twice, "out")
    s = _schedule(src, pairs)
    _vectorize(s, _loops(s, "out")[-1], 2 * LANES)
    return _compile(s, a, out)


def _register_tile(s: Schedule, row: Any, col: Any, outer: Any, first_k: Any) -> None:
    """Hold `acc` in registers across the reduction and copy it to `out` after."""
    s.reverse_compute_at(s.get_sblock("out"), outer)
    s.unroll(row)
    s.vectorize(col)
    s.decompose_reduction(s.get_sblock("acc"), first_k)
    out_row, out_col = _loops(s, "out")[-2:]
    s.unroll(out_row)
    s.vectorize(out_col)


def matmul(a: Array, b: Array, out: Array) -> Bound:
    tile_rows, tile_cols = register_tile(LANES, out.shape[1])
    lhs, rhs = _inputs(a, b)
    (rows, cols), depth = out.shape, len(b)
    tall, wide = rows + -rows % tile_rows, cols + -cols % tile_cols
    k = te.reduce_axis((0, depth))
    panel = te.compute(
        (depth, wide),
        lambda p, j: rhs[p, te.min(j, cols - 1) if wide > cols else j],
        "panel",
    )
    acc = te.compute(
        (tall, wide),
        lambda i, j: te.sum(lhs[te.min(i, rows - 1), k] * panel[k, j], k),
        "acc",
    )
    s = _schedule(lhs, rhs, te.compute(out.shape, lambda i, j: acc[i, j], "out"))
    i, j, p = _loops(s, "acc")
    io, ii = s.split(i, [None, tile_rows])
    jo, ji = s.split(j, [None, tile_cols])
    s.reorder(jo, io, p, ii, ji)
    s.compute_at(s.get_sblock("panel"), jo)
    s.vectorize(_loops(s, "panel")[-1])
    _register_tile(s, ii, ji, io, p)
    return _compile(s, a, b, out)


matmul_512 = matmul_1024 = matmul_odd = matmul


def blur(a: Array, out: Array) -> Bound:
    (src,) = _inputs(a)
    across = te.compute(
        (len(a), out.shape[1]),
        lambda y, x: src[y, x] + src[y, x + 1] + src[y, x + 2],
        "across",
    )
    box = te.compute(
        out.shape,
        lambda y, x: (across[y, x] + across[y + 1, x] + across[y + 2, x]) * (1 / 9),
        "out",
    )
    s = _schedule(src, box)
    y, x = _loops(s, "out")
    yo, yi = s.split(y, [None, 2])
    xo, xi = s.split(x, [None, 2 * LANES])
    s.reorder(yo, xo, yi, xi)
    s.compute_at(s.get_sblock("across"), xo)
    for stage in ("across", "out"):
        row, col = _loops(s, stage)[-2:]
        s.unroll(row)
        s.vectorize(col)
    return _compile(s, a, out)


def _exp(x: Any) -> Any:
    """exp(x) for x <= 0, as a polynomial that is sure to vectorise."""
    x = te.max(x, -87.0)
    n = te.floor(x * 1.442695041 + 0.5)
    r = x - n * 0.693147181
    tail = 1 / 6 + r * (1 / 24 + r * (1 / 120 + r * (1 / 720)))
    scale = tvm.tirx.reinterpret("float32", (n.astype("int32") + 127) << 23)
    return (1 + r * (1 + r * (0.5 + r * tail))) * scale


def softmax(a: Array, out: Array) -> Bound:
    (src,), width = _inputs(a), 4 * LANES
    top = _reduce_rows(src, te.max, width, "top")
    e = te.compute(a.shape, lambda i, j: _exp(src[i, j] - top[i]), "e")
    total = _reduce_rows(e, te.sum, width, "total")
    s = _schedule(src, te.compute(a.shape, lambda i, j: e[i, j] * (1 / total[i]), "out"))
    row, col = _loops(s, "out")
    _vectorize(s, col, width)
    s.compute_at(s.get_sblock("total"), row)
    _schedule_rows(s, "total", row)
    s.compute_at(s.get_sblock("e"), row)
    _vectorize(s, _loops(s, "e")[-1], width)
    s.compute_at(s.get_sblock("top"), row)
    _schedule_rows(s, "top", row)
    for stage in ("top_wide", "top_one", "total_wide", "total_one"):
        s.decompose_reduction(s.get_sblock(stage), _loops(s, stage)[-2])
    return _compile(s, a, out)


def conv2d(a: Array, w: Array, out: Array) -> Bound:
    src, weights = _inputs(a, w)
    r, t, c = (te.reduce_axis((0, n)) for n in w.shape[:3])
    packed = te.compute(w.shape, lambda *at: weights[at], "packed")
    acc = te.compute(
        out.shape,
        lambda y, x, f: te.sum(src[y + r, x + t, c] * packed[r, t, c, f], [r, t, c]),
        "acc",
    )
    s = _schedule(src, weights, te.compute(out.shape, lambda *at: acc[at], "out"))
    y, x, f, *taps = _loops(s, "acc")
    xo, xi = s.split(x, [None, 14 if LANES == 16 else 4])
    fo, fi = s.split(f, [None, 2 * LANES])
    s.reorder(fo, y, xo, *taps, xi, fi)
    s.compute_at(s.get_sblock("packed"), fo)
    s.vectorize(_loops(s, "packed")[-1])
    _register_tile(s, xi, fi, xo, taps[0])
    return _compile(s, a, w, out)


def transpose(a: Array, out: Array) -> Bound:
    (src,) = _inputs(a)
    s = _schedule(src, te.compute(out.shape, lambda i, j: src[j, i], "out"))
    staged = s.cache_read(s.get_sblock("out"), 0, "global")
    i, j = _loops(s, "out")
    ib, io, ii = s.split(i, [None, 64, 4])
    jb, jo, ji = s.split(j, [None, 32, 8])
    s.reorder(ib, jb, io, jo, ii, ji)
    s.compute_at(staged, jb)
    s.storage_align(staged, 0, 0, 128, 16)
    _vectorize(s, s.get_loops(staged)[-1])
    s.unroll(ii)
    s.vectorize(ji)
    return _compile(s, a, out)


def saxpy_1003(a: Array, b: Array, out: Array) -> Bound:
    x, y = _inputs(a, b)
    s = _schedule(x, y, te.compute(out.shape, lambda i: ALPHA * x[i] + y[i], "out"))
    # A split that does not divide would be scalarised; LLVM vectorises the plain loop.
    return _compile(s, a, b, out)
