"""The explorer from Python."""

import gc
import threading
import weakref

import numpy as np
import pytest

import irlab
from irlab import gallery, ir, ops, te
from irlab.checking import folds, reference
from irlab.explorer import widget
from irlab.explorer.session import versions
from irlab.explorer.session.copies import copied_inputs
from tests.explorer.user import User, doubled, exploring_example, finish, statuses
from tests.tools import need_vulkan


def test_toggling_replays_checks_and_times_a_copy():
    s, args = doubled()
    w = irlab.explore(s, args)
    assert "ramp(" in str(w.lowering) and w.result.ok and w.result.seconds > 0
    w.toggle(1)
    assert statuses(w) == ["on", "off"] and len(s.steps) == 2
    assert "ramp(" not in str(w.lowering) and w.result.ok and w.result.max_error == 0
    np.testing.assert_array_equal(w.kernel(a := np.arange(49, dtype="float32")), a * 2)
    w.schedule[args[1]].unroll(w.schedule[args[1]].leaf_iter_vars[1])
    assert len(w.schedule.steps) == 1


def test_a_step_is_blocked_by_one_that_is_off_and_comes_back_with_it():
    w = irlab.explore(*doubled())
    first = w.kernel
    w.toggle(0)
    assert statuses(w) == ["off", "blocked"] and "split(i, factor=8)" in w.steps[1].reason
    w.toggle(0)
    assert statuses(w) == ["on", "on"] and w.kernel is first


@pytest.mark.parametrize(
    ("change", "reason"), [({"factor": 0}, "whole number"), ({"tail": "round_up"}, "past the end")]
)
def test_an_illegal_edit_is_rejected_whether_the_step_or_lowering_refuses_it(change, reason):
    w = irlab.explore(*doubled())
    w.edit(0, **change)
    assert statuses(w) == ["rejected", "blocked"] and reason in w.steps[0].reason
    assert w.result.ok and w.steps[1].reason.endswith("which is rejected.")
    w.undo()
    assert statuses(w) == ["on", "on"]


def test_undo_and_redo_walk_the_changes_and_stop_at_the_ends():
    w = irlab.explore(*doubled())
    seen = [str(w.lowering)]
    for change in (
        lambda: w.edit(0, factor=np.int64(16)),
        lambda: w.toggle(1),
        lambda: w.delete(0),
    ):
        change()
        seen.append(str(w.lowering))
    assert len(set(seen)) == 4
    for expected in [*seen[-2::-1], seen[0]]:
        w.undo()
        assert str(w.lowering) == expected
    for expected in [*seen[1:], seen[-1]]:
        w.redo()
        assert str(w.lowering) == expected
    w.revisit(1)
    assert str(w.lowering) == seen[1] and len(w.history) == 4


@pytest.mark.parametrize(
    "mistake",
    [
        lambda w: w.toggle(2),
        lambda w: w.toggle("split"),
        lambda w: w.edit(1, factor=4),
        lambda w: w.move(0, 5),
        lambda w: w.add("vectorize"),
        lambda w: w.add(lambda s: s[s.outputs[0]].compute_inline()),
        lambda w: w.resize(n=3),
        lambda w: w.retarget("x86-avx9"),
        lambda w: w.revisit(7),
        lambda w: w.declare("Z", "compact"),
        lambda w: w.declare("A", "sparse"),
        lambda w: w.sweep(1),
        lambda w: w.show("nothing"),
        lambda w: w.apply(None),
    ],
)
def test_a_mistake_raises_and_changes_nothing(mistake):
    w = irlab.explore(*doubled())
    before = w.lowering
    with pytest.raises(irlab.Error):
        mistake(w)
    w.undo()
    assert w.lowering is before and w.result.ok


def test_bad_inputs_are_refused_at_once():
    with pytest.raises(irlab.ArgumentError, match="A must be float32"):
        irlab.explore(*doubled(), inputs=[np.zeros(49)])
    with pytest.raises(irlab.ArgumentError, match="indices"):
        irlab.explore(*gallery.sparse_images())
    with pytest.raises(irlab.DefinitionError, match="A, which is not in args"):
        s, (_, B) = doubled()
        irlab.explore(s, [B])


def test_code_rebuilds_the_current_schedule():
    s, (A, B) = doubled()
    w = irlab.explore(s, [A, B])
    w.edit(0, factor=4, tail="peel")
    w.add(lambda s: s[B].unroll(s[B].leaf_iter_vars[0]))
    w.move(2, 1)
    w.toggle(2)
    exec(w.code(), names := {"te": te, "A": A, "B": B})
    assert [step.method for step in names["s"].steps] == ["split", "unroll"]
    assert str(irlab.lower(names["s"], [A, B])) == str(w.lowering)


def test_a_fix_keeps_the_steps_that_are_off():
    s, (A, B) = doubled(tail="guard")
    s[B].unroll(s[B].leaf_iter_vars[0])
    w = irlab.explore(s, [A, B])
    w.toggle(2)
    (remark,) = [r for r in w.lowering.remarks if r.kind == "scalarized"]
    w.apply(next(fix for fix in remark.fixes if "mask" in fix.title))
    assert statuses(w) == ["on", "on", "off"] and "ramp(" in str(w.lowering)


def test_an_argument_that_a_step_makes_goes_and_comes_with_it():
    s, (A, B) = gallery.partial_sums()
    w = irlab.explore(s, [A, s.steps[0].results[0], B], sizes={"n": 3, "m": 23})
    w.edit(0, tile_size=4)
    assert w.result.ok and w.kernel(np.ones((3, 23), "float32"))[0].shape == (3, 4)
    w.toggle(0)
    assert w.result.ok and [arg.name for arg in w.lowering.args] == ["A", "B"]


def test_a_wrong_kernel_is_called_wrong_from_the_stage_that_broke_it():
    def drop_stores(body):
        return ir.rewrite(body, lambda stmt: () if isinstance(stmt, ir.Store) else (stmt,))

    s, args = doubled()
    s.add_pass(irlab.Pass("careless", drop_stores, after="flatten"))
    w = irlab.explore(s, args)
    assert w.result.ok is False and "careless" in w.result.message
    assert User(w).text("[data-verdict=wrong] .value").endswith("Wrong")
    w.toggle(2)
    assert w.result.ok


def test_new_sizes_get_new_inputs():
    w = gallery.strided_row_sum().explore()
    w.resize(m=1000)
    with pytest.raises(irlab.ArgumentError, match="MB"):
        w.resize(n=10**7)
    assert w.result.ok and len(w.history) == 2
    assert [x["value"] for x in User(w).page.select(".settings input")] == ["6", "1000"]


def test_code_that_cannot_run_here_is_checked_in_the_interpreter():
    w = irlab.explore(*doubled())
    w.retarget("wasm-simd")
    assert w.result.ok and w.result.seconds is None and "interpreter" in w.result.message


def test_a_gpu_kernel_is_checked_on_what_it_wrote():
    need_vulkan()
    w = gallery.broadcast_scale(gpu=True).explore("spirv")
    assert w.result.ok
    w.show("SPIR-V")
    assert "OpEntryPoint" in User(w).text(".listing")


def test_a_sweep_times_each_legal_value_and_explains_the_rest():
    w = irlab.explore(*doubled())
    results = w.sweep(0, "tail")
    assert [tail for tail, result in results.items() if not result.ok] == ["round_up"]
    assert "past the end" in results["round_up"].message and results["mask"].seconds > 0
    assert w.steps[0].step.arguments["tail"] == "auto"


def test_closing_frees_the_kernels_and_leaves_other_explorers_alone():
    s, args = doubled()
    w, other = irlab.explore(s, args), irlab.explore(s, args)
    kernels = [weakref.ref(w.kernel)]
    w.toggle(1)
    w.pin()
    kernels.append(weakref.ref(w.kernel))
    finish()
    w.close()
    gc.collect()
    assert [kernel() for kernel in kernels] == [None, None]
    assert statuses(other) == ["on", "on"] and other.result.ok
    with pytest.raises(irlab.Error, match="closed"):
        w.toggle(0)


def test_only_so_many_kernels_are_kept_and_the_rest_are_built_again(monkeypatch):
    monkeypatch.setattr(versions, "_VERSIONS_KEPT", 3)
    w = irlab.explore(*doubled())
    first = weakref.ref(w.kernel)
    for factor in (2, 4, 16, 32):
        w.edit(0, factor=factor)
    finish()
    gc.collect()
    assert first() is None
    w.revisit(0)
    assert w.result.ok and "ramp(i.outer*8, 1, 8)" in str(w.lowering)


def test_changing_the_inputs_or_sizes_afterwards_changes_no_verdict():
    a, sizes = np.ones(49, "float32"), {"n": 49}
    w = irlab.explore(*doubled(te.var("n")), inputs=[a], sizes=sizes)
    a += 1
    sizes["m"] = 3
    w.toggle(1)
    assert w.result.ok and w.result.max_error == 0


def test_the_copy_of_an_input_has_its_strides_and_alignment():
    a = np.arange(60, dtype="float32").reshape(6, 10)
    views = [a[1:, ::-3].T, np.broadcast_to(a[2], (7, 10)), a[3, 3, ...]]
    for view, copy in zip(views, copied_inputs(views), strict=True):
        np.testing.assert_array_equal(copy, view)
        assert copy.strides == view.strides and copy.ctypes.data % 64 == view.ctypes.data % 64
        assert not np.shares_memory(copy, a)


def test_a_declaration_that_the_inputs_do_not_fit_changes_nothing():
    w = irlab.explore(*doubled(te.var("n")), inputs=[np.ones(20, "float32")[::2]])
    before = w.lowering
    with pytest.raises(irlab.ArgumentError, match="A's stride"):
        w.declare("A", "compact")
    assert w.lowering is before and len(w.history) == 1
    w.toggle(1)
    assert w.result.ok


def test_the_page_shows_the_sizes_that_ran():
    A, B = te.placeholder((te.var("n"),), name="A"), te.placeholder((te.var("m"),), name="B")
    C = A + B
    s = te.create_schedule(C.op)
    s[C].split(C.op.axis[0], factor=4)
    w = irlab.explore(s, [A, B, C])
    for _ in range(2):
        assert w.result.ok
        assert [x["value"] for x in User(w).page.select(".settings input")] == ["19", "19"]
        w.toggle(0)


def test_new_sizes_keep_the_scalar_arguments():
    n, limit = te.var("n"), te.var("limit", "float32")
    A = te.placeholder((n,), name="A")
    B = te.compute((n,), lambda i: te.if_then_else(limit == 2.5, A[i], A[i + 1]), name="B")
    w = irlab.explore(te.create_schedule(B.op), [A, limit, B], sizes={"limit": 2.5})
    w.resize(n=5)
    assert w.result.ok


def test_new_sizes_are_refused_where_inputs_cannot_be_made_up():
    w = exploring_example(gallery.sparse_images()).widget
    with pytest.raises(irlab.ArgumentError, match="used as indices"):
        w.resize()
    assert w.result.ok and len(w.history) == 1


@pytest.mark.parametrize(("doubtful", "ok"), [(8, None), (3, True)])
def test_elements_that_were_not_compared_are_owned_up_to(doubtful, ok):
    A = te.placeholder((8,), name="A")
    B = te.compute((8,), lambda i: te.exp(A[i]) < 1, name="B")
    a = (np.arange(8) >= doubtful).astype("float32")
    result = irlab.explore(te.create_schedule(B.op), [A, B], inputs=[a]).result
    assert result.ok is ok and f"{doubtful} of 8 elements were not compared" in result.message


def test_one_axis_may_stand_for_a_list_of_them():
    s, (A, B) = doubled()
    outer, inner = s[B].leaf_iter_vars
    s[B].reorder(outer, inner)
    w = irlab.explore(s, [A, B])
    w.edit(2, axes=outer)
    assert str(w.steps[2]) == "s[B].reorder(i_outer)"
    w.edit(2, axes=None)
    assert w.steps[2].status == "rejected" and "None is not an axis" in w.steps[2].reason


def test_a_double_click_adds_one_step():
    user = User(irlab.explore(*doubled(n=490)))
    user.click("+ Add a step")
    offer = user.page.select_one(".offer")
    user.send(offer)
    user.send(offer)
    assert len(user.widget.steps) == 3 and not user.text("[role=alert]")


@pytest.mark.parametrize(("click", "blocks"), [("Cancel", 1), ("checkbox", 16)])
def test_cancel_stops_the_reference_too_but_a_change_keeps_its_work(monkeypatch, click, blocks):
    begun, resume, added, add = threading.Event(), threading.Event(), [], folds.Sum.add

    def held_up(*arguments):
        added.append(add(*arguments))
        begun.set()
        resume.wait()

    monkeypatch.setattr(folds.Sum, "add", held_up)
    monkeypatch.setattr(reference, "BLOCK", 4)
    monkeypatch.setattr(widget, "_OPENING_SECONDS", 0)
    B = ops.sum(A := te.placeholder((64,), name="A"))
    s = te.create_schedule(B.op)
    s[B].split(B.op.reduce_axis[0], factor=8)
    user = User(irlab.explore(s, [A, B]))
    try:
        assert begun.wait(60)
        if click == "Cancel":
            user.send(user.find("Cancel"), wait=False)
        else:
            user.send(user.page.select_one("[type=checkbox]"), False, wait=False)
    finally:
        resume.set()
    finish()
    assert len(added) == blocks


@pytest.mark.parametrize(
    ("position", "change"), [(0, {"num_threads": np.ones(2)}), (1, {"parent": None})]
)
def test_the_editor_stays_open_on_a_step_that_was_given_nonsense(position, change):
    B = ops.sum(A := te.placeholder((4, 64), name="A"), axis=1)
    s = te.create_schedule(B.op)
    partial = s.tile_reduction(B, B.op.reduce_axis[0], num_threads=2, strategy="outer_parallel")
    s[partial].compute_at(s[B], s[B].op.axis[0])
    user = User(irlab.explore(s, [A, B]))
    user.click(f"Edit step {position}")
    user.widget.edit(position, **change)
    assert user.widget.steps[position].status == "rejected" and "Delete" in user.text(".form")


def test_a_step_that_says_the_same_as_another_is_a_step_of_its_own():
    _, (A, B) = doubled()
    w = irlab.explore(te.create_schedule(B.op), [A, B])
    for position in (0, 1):
        w.add(lambda s: s[B].split(B.op.axis[0], factor=8))
        w.toggle(position)
    w.toggle(1)
    assert statuses(w) == ["off", "on"]
    w.move(1, 0)
    w.edit(1, factor=4)
    assert statuses(w) == ["on", "off"] and "factor=8" in w.code()
