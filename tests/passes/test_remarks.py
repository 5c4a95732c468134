"""A remark is made when, and only when, what it says is so."""

import pytest

import irlab
from irlab import ops, te
from tests.agreement import remark_kinds, row_reduction, vectorized


def test_a_gather_is_explained_beside_a_contiguous_read_of_the_same_view():
    n, m = te.var("n"), te.var("m")
    A, at = te.placeholder((n, m), name="A"), te.placeholder((m,), "int32", name="at")
    B = te.compute((n, m), lambda i, j: A[i, j] + A[i, at[j]], name="B")
    kinds = remark_kinds(irlab.lower(vectorized(B, 8), [A, at, B]))
    assert "gather" in kinds
    assert "strided" not in kinds


def test_caching_a_merge_does_not_hide_the_reassociation():
    s, A, out, k = row_reduction(te.sum, (3, 16))
    s.rfactor(out, s[out].split(k, factor=4)[1])
    s.cache_write(out, "local")
    (remark,) = (x for x in irlab.lower(s, [A, out]).remarks if x.kind == "reassociated")
    assert remark.step is s.steps[1]


def test_an_argmax_rounds_nothing():
    A = te.placeholder((3, 16), name="A")
    out = ops.argmax(A, axis=1)
    s = te.create_schedule(out.op)
    (stage,) = (stage for stage in s.stages if stage.op.reduce_axis)
    stage.vectorize(stage.op.reduce_axis[0])
    assert "reassociated" not in remark_kinds(irlab.lower(s, [A, out]))


def remarks_of(kind, s, args):
    return [remark for remark in irlab.lower(s, args).remarks if remark.kind == kind]


def test_a_vectorize_that_a_later_step_replaces_is_reported():
    s, A, out, k = row_reduction(te.sum, (3, 8))
    s[out].vectorize(k)
    s[out].unroll(k)
    (remark,) = irlab.lower(s, [A, out]).remarks
    assert (remark.kind, remark.step) == ("scalarized", s.steps[0])
    assert [str(step) for step in remark.fixes[0].apply().steps] == ["s[out].vectorize(k)"]


@pytest.mark.parametrize(("extent", "is_scalar"), [(5, True), (13, False)])
def test_peeling_that_leaves_no_vector_is_reported(extent, is_scalar):
    A = te.placeholder((extent,), name="A")
    B = te.compute((extent,), lambda i: A[i] * 2, name="B")
    remarks = remarks_of("scalarized", vectorized(B, 8, "peel"), [A, B])
    assert len(remarks) == is_scalar
    for remark in remarks:
        assert {x.lanes for x in irlab.lower(remark.fixes[0].apply(), [A, B]).accesses} == {8}


def test_the_guard_of_a_factored_tile_names_its_own_factor():
    A = te.placeholder((8, 10), name="A")
    y, x = te.reduce_axis((0, 8), name="y"), te.reduce_axis((0, 10), name="x")
    B = te.compute((), lambda: te.sum(A[y, x], axis=[y, x]), name="B")
    s = te.create_schedule(B.op)
    s.rfactor(B, s[B].tile(y, x, 2, 4)[3])
    (remark,) = remarks_of("guard", s, [A, B])
    assert remark.message.startswith("10 is no multiple of 4,")


def test_the_guard_of_an_even_split_is_blamed_on_the_rounding_of_its_half():
    T = te.compute((24,), lambda i: i * 2.0, name="T")
    B = te.compute((24,), lambda i: T[i], name="B")
    s = te.create_schedule(B.op)
    s[T].split(s[T].split(T.op.axis[0], factor=8)[0], factor=2, tail="round_up")
    (remark,) = remarks_of("guard", s, [B])
    assert remark.message.startswith("Rounding i.outer up")
