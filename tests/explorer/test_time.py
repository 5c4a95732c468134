"""The top bar's bottleneck, the Time tab, gains and advice. No test here judges a time."""

import io
import math
import re
import threading
import time
import zipfile
from functools import partialmethod

import numpy as np
import pytest
from bs4 import BeautifulSoup

import irlab
from irlab import gallery, te
from irlab.advice import advice
from irlab.cost.machine import format_bytes
from irlab.explorer import widget
from irlab.explorer.session import versions
from irlab.explorer.session.setup import Setup
from irlab.render.report import report_html
from irlab.render.words import TIMES, gain_tag, times
from irlab.runtime.cancellation import raise_if_cancelled
from irlab.runtime.timing import format_seconds
from tests.explorer.test_static import shown
from tests.explorer.user import doubled, exploring, finish, statuses


def dense(n=64):
    X, W = te.placeholder((n, n), name="X"), te.placeholder((n, n), name="W")
    k = te.reduce_axis((0, n), name="k")
    P = te.compute((n, n), lambda i, j: te.sum(X[i, k] * W[k, j], axis=k), name="P")
    Y = te.compute((n, n), lambda i, j: te.max(P[i, j], 0.0), name="Y")
    return te.create_schedule(Y.op), [X, W, Y], P


def gain_text(before, after, sizes=None):
    return gain_tag(before.estimate(sizes).seconds / after.estimate(sizes).seconds).striptags()


@pytest.mark.parametrize(
    ("gain", "text"),
    [
        (1234, "1,200x faster"),
        (9.97, "10x faster"),
        (1.03, "3% faster"),
        (0.999, "no faster"),
        (0.4, "2.5x slower"),
    ],
)
def test_a_gain_is_worded_as_roughly_as_it_is_known(gain, text):
    assert gain_tag(gain).striptags() == text.replace("x", TIMES)


def test_the_top_bar_has_the_bottleneck_and_the_floor_at_the_explorers_sizes():
    s, args, _ = dense(te.var("n"))
    user = exploring(s, args, sizes={"n": 40})
    for n in (40, 90):
        user.enter("n", n)
        found, seconds = user.widget.lowering.estimate({"n": n}), user.widget.result.seconds
        floor = f"{times(seconds / found.floor)} this machine's floor"
        assert user.texts(".bottleneck span") == [found.summary, floor]
    user.send(user.page.select_one(".bottleneck"))
    assert f"Predicted {format_seconds(found.seconds)}" in user.text(".floor")
    assert len(user.texts("circle.kernel")) == 1  # the other size is another problem


def test_the_time_tab_has_the_estimates_figures_and_their_reasons():
    s, args, P = dense()
    s[P].compute_at(s[args[-1]], args[-1].op.axis[0])
    user = exploring(s, args)
    user.click("Time")
    found = user.widget.lowering.estimate()
    product, result = found.tensors["P"], found.tensors["Y"]
    assert user.texts("summary.timed > code") == ["P", "Y"]
    assert user.texts(".share.predicted")[0].startswith(format_seconds(product.seconds))
    assert all(link in user.text(".reasons") for link in product.costs[0].chain)
    assert found.floor_cost.chain[0] in user.text(".floor")

    rows = user.page.select(".loop[data-is]")
    indents = [int(re.search(r"\d+", row.code["style"])[0]) for row in rows]
    assert [" " * n + row.code.get_text() for n, row in zip(indents, rows, strict=True)] == [
        "for i in range(64)",
        "  for i in range(1)",
        "    for j in range(64)",
        "      for k in range(64)",
        "        update P",
        "  for j in range(64)",
        "    store Y",
    ]
    shares = [float(row["style"].partition(":")[2]) for row in rows]
    assert shares[4] + shares[6] == pytest.approx(shares[0], abs=0.002)
    assert shares[4] == pytest.approx(product.seconds / found.seconds, abs=0.001)
    loops = [result.loops[0], *product.loops, result.loops[1]]
    sizes = [cell.contents[0] for cell in user.page.select(".fits")]
    assert sizes[0] == format_bytes((3 * 64 * 64 + 64) * 4)  # a call: X, W, Y and a row of P
    assert sizes[1:] == [format_bytes(loop.working_set) for loop in loops]
    user.click("bounds")
    listed = {
        token for line in user.page.select(".line[data-of]") for token in line["data-of"].split()
    }
    assert {row["data-is"] for row in rows} <= listed


def test_the_roofline_places_each_kernel_of_the_history():
    s, args, P = dense()
    user = exploring(s, args)
    w, (i, j), (k,) = user.widget, P.op.axis, P.op.reduce_axis
    runs = [(w.lowering.estimate(), w.result.seconds)]
    w.add(lambda s: (s[P].reorder(i, k, j), s[P].vectorize(j)))
    runs.append((w.lowering.estimate(), w.result.seconds))
    user.click("Time", "L1")

    def reading(anchor, coordinate, pixel):
        """The value at a pixel, from the first two labels of an axis."""
        labels = user.page.select(f"svg text[text-anchor={anchor}]")
        a, b, *_ = [x for x in labels if re.fullmatch(r"[\d.]+", x.get_text())]
        part = (pixel - float(a[coordinate])) / (float(b[coordinate]) - float(a[coordinate]))
        return float(a.get_text()) * (float(b.get_text()) / float(a.get_text())) ** part

    dots = user.page.select("circle.kernel")
    for dot, (found, seconds) in zip(dots, runs, strict=True):
        flops = 2 * 64**3 + 64**2
        intensity = flops / sum(found.traffic)
        assert math.isclose(reading("middle", "x", float(dot["cx"])), intensity, rel_tol=0.03)
        rate = reading("end", "y", float(dot["cy"]) + 4)
        assert math.isclose(rate, flops / seconds / 1e9, rel_tol=0.03)
    user.send(dots[0])
    assert not w.schedule.steps


def test_each_step_on_offer_and_each_fix_has_its_gain():
    s, args = doubled(te.var("n"), tail="guard")
    user = exploring(s, args, sizes={"n": 5000})
    before, sizes = user.widget.lowering, {"n": 5000}
    (remark,) = [x for x in before.remarks if x.kind == "scalarized"]
    expected = {
        x.title: gain_text(before, irlab.lower(x.apply(), args), sizes) for x in remark.fixes
    }
    assert (
        dict(zip(user.texts(".fix > :not(.gain)"), user.texts(".fix .gain"), strict=True))
        == expected
    )

    user.click("Add a step", "parallel")
    promised = user.texts(".offer .gain")
    assert len(promised) == len(user.texts(".offer")) > 0
    user.send(user.page.select_one(".offer"))
    assert promised[0] == gain_text(before, user.widget.lowering, sizes)


def test_the_estimate_is_for_the_layout_of_the_arrays_given():
    a = np.ones((700, 700), "float32")
    rows, columns = (irlab.explore(*gallery.strided_row_sum(), inputs=[x]) for x in (a, a.T))
    assert rows.estimate.seconds == rows.lowering.estimate({"n": 700, "m": 700}).seconds
    assert sum(columns.estimate.traffic) > 2 * sum(rows.estimate.traffic)


def test_nothing_is_claimed_where_there_is_no_model():
    user = exploring(*doubled(tail="guard"))
    user.click("Time")
    user.widget.edit_ir("tails", str(user.widget.lowering.snapshots["tails"]))
    for lacking in ("edited IR", "a GPU"):
        user.click("Add a step") if lacking == "edited IR" else user.enter("Target", "spirv")
        assert user.texts(".bottleneck span") == ["—", f"no model of time for {lacking}"]
        assert lacking in user.text(".view")
        assert not user.page.select(".gain, .advice, .floor, .loop, .predicted, svg")
        with pytest.raises(irlab.Error):
            _ = user.widget.estimate


def test_a_measured_time_is_not_set_against_a_floor_that_is_not_this_kernels():
    user = exploring(*dense()[:2], target="wasm-simd")
    user.click("Time")
    assert user.text(".bottleneck").endswith("a typical machine's floor")
    assert "is assumed, not this one" in user.text(".view") and user.texts("circle.predicted")
    example = gallery.csr_matmul(40, 30, 20)
    user = exploring(*example, inputs=example.inputs, **example.options)
    user.click("Time")
    assert "a guess" in user.text(".bottleneck") and not user.texts("circle.measured")
    assert "No schedule could" not in user.text(".view")


def test_only_a_downloaded_report_has_the_verdict_the_time_and_the_advice():
    s, args, _ = dense(te.var("n"))
    user = exploring(s, args, sizes={"n": 40})
    user.click("Download")
    html = zipfile.ZipFile(io.BytesIO(user.replies[-1][1][0])).read("main/report.html")
    page = BeautifulSoup(html, "html.parser")
    verdict = page.select_one(".verdict").get_text()
    assert verdict.startswith("Correct")
    assert verdict.endswith(f"takes {format_seconds(user.widget.result.seconds)}, at n = 40.")
    assert format_seconds(user.widget.estimate.seconds) in page.select_one(".floor").get_text()
    first = user.widget.advice[0]
    assert all(
        x in page.select_one(".advice").get_text() for x in (first.chain[0], first.fixes[0].title)
    )
    assert not page.select("script, button, [data-do]")
    plain = BeautifulSoup(report_html(irlab.build(*doubled(tail="guard"))), "html.parser")
    assert plain.select(".fixes li") and not plain.select(".verdict, .floor, .gain")


def test_a_machine_and_an_estimate_display_their_figures():
    machine = irlab.machine()
    cells = [[x.get_text() for x in row.select("td")] for row in shown(machine).select("tbody tr")]
    assert [row[0] for row in cells] == list(machine.levels)
    assert cells[0][1] == format_bytes(machine.caches[0])
    found = irlab.lower(*dense(te.var("n"))[:2]).estimate()
    text = shown(found).get_text()
    assert all(x in text for x in (found.summary, format_seconds(found.seconds), *found.notes))


def test_a_fix_keeps_its_order_and_the_steps_that_are_off():
    s, (_, _, Y), P = dense()
    s[P].parallel(P.op.axis[0]), s[P].unroll(P.op.axis[1]), s[Y].vectorize(Y.op.axis[1])
    s[Y].parallel(Y.op.axis[0]), s[Y].stream()
    a, off, b, c, new = s.steps
    setup = Setup((a, off, b, c), irlab.get_target("host"), {}, frozenset([off.key]))
    replaced = setup.repaired([a, b, c], [new, a, c])
    assert replaced.steps == (new, a, off, c) and replaced.off == {off.key}
    dropped = setup.repaired([a, b, c], [a, c])
    assert dropped.steps == setup.steps and dropped.off == {off.key, b.key}


def test_advice_is_shown_costliest_first_and_a_fix_is_one_change():
    s, args, _ = dense(te.var("n"))
    user = exploring(s, args, sizes={"n": 128})
    w = user.widget
    user.click("Time")
    assert list(map(repr, w.advice)) == list(map(repr, w.lowering.advise({"n": 128})))
    for _ in range(2):
        advice, before = w.advice, w.estimate.seconds
        kinds, (card, *_) = user.texts(".advice .tag"), user.page.select(".advice .remark")
        assert kinds == [x.kind for x in advice[: len(kinds)]]
        assert [x.get_text() for x in card.select("li")] == [
            x.replace("`", "") for x in advice[0].chain
        ]
        fix = next(fix for each in advice for fix in each.fixes)
        assert user.texts(".advice .fix")[0] == f"{fix.title} {gain_tag(fix.gain).striptags()}"
        count, offered = len(w.history), user.page.select_one(".advice .fix")
        user.send(offered, wait=False)
        user.send(offered)  # a double click
        assert str(w.schedule) == str(fix.apply()) and set(statuses(w)) == {"on"}
        assert w.result.ok and len(w.history) == count + 1
        assert before / w.estimate.seconds == pytest.approx(fix.gain)
    w.undo(), w.undo()
    assert not w.steps


def test_advice_can_be_taken_from_python_but_not_twice():
    w = irlab.explore(*dense()[:2])
    fix, shown_advice = w.advice[0].fixes[0], shown(w.advice[0]).get_text()
    assert f"{fix.title} {gain_tag(fix.gain).striptags()}" in shown_advice
    assert gain_tag(fix.gain).striptags() in shown(fix).get_text()
    assert format_seconds(w.advice[0].seconds) in shown_advice
    w.apply(fix)
    assert w.result.ok
    with pytest.raises(irlab.ScheduleError, match="not a fix for the current"):
        w.apply(fix)


def test_fixes_wait_for_the_timing_and_a_click_drops_them(monkeypatch):
    user = exploring(*dense()[:2])
    session, started, seen = user.widget._session, threading.Event(), []

    def endless(adviser, nest, kind):
        seen.append(session.record.settled)
        started.set()
        while len(seen) == 1:
            raise_if_cancelled()
            time.sleep(0.001)
        return []

    monkeypatch.setattr(advice._Adviser, "_fixes", endless)
    user.send(user.find("Time"), wait=False)
    assert started.wait(60) and "Trying fixes" in user.text(".advice")
    user.widget.add(lambda s: s.stages[0].parallel(s.stages[0].op.axis[0]))
    finish()
    assert user.widget.result.ok and len(seen) > 1 and all(seen)
    assert "no step that should make this faster" in user.text(".advice")


def test_the_machine_is_measured_before_any_kernel_is_compiled(monkeypatch):
    events, compiled = [], versions.compile_lowering
    monkeypatch.setattr(widget, "machine", lambda: events.append("machine"))
    monkeypatch.setattr(
        versions, "compile_lowering", lambda x: events.append("kernel") or compiled(x)
    )
    exploring(*doubled())
    assert events[:2] == ["machine", "kernel"]


def test_each_tensor_is_measured_on_request(monkeypatch):
    monkeypatch.setattr(irlab.Kernel, "profile", partialmethod(irlab.Kernel.profile, budget=0.02))
    user = exploring(*dense()[:2])
    user.click("Time")
    assert not user.texts(".share.measured")
    profile = user.widget.profile()
    finish()
    seconds = format_seconds(profile.tensors["P"].seconds)
    for page in (user.page, shown(profile)):
        (row,) = [x for x in page.select("summary.timed") if x.code.get_text() == "P"]
        assert row.select_one(".measured span").get_text() == seconds and row.select(".predicted")

    user.widget.edit_ir("tails", str(user.widget.lowering.snapshots["tails"]))
    assert not user.texts(".share")
    user.click("Measure")
    assert user.texts(".share.measured") and not user.texts(".share.predicted")
