"""Partial reductions: which element goes to which slot."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice, takewhile

from irlab.definition.axes import Axis
from irlab.definition.tensor import ComputeOp
from irlab.ir.evaluate import Unknown
from irlab.render import drawing
from irlab.render.controls import Controls, note, segmented
from irlab.render.highlight import highlight
from irlab.render.markup import Markup, button, h, join, plural
from irlab.render.subject import Subject
from irlab.render.view import View
from irlab.render.walking import Point
from irlab.schedule.replay import replay
from irlab.schedule.steps.reductions.factoring import Factoring
from irlab.schedule.steps.reductions.tile_reduction import TileReduction

_MOST_SLOTS, _MOST_COLUMNS, _MOST_LISTED = 16, 32, 12
#: How many iterations are looked at for one slot, before giving up on finding more live ones.
_LONGEST_SEARCH = 128


def partial_steps(subject: Subject) -> list[Factoring]:
    steps = subject.lowering.schedule.steps if subject.follows_schedule() else ()
    return [step for step in steps if isinstance(step, Factoring)]


def picture(subject: Subject, controls: Controls) -> Markup:
    figures = [_figure(subject, controls, step) for step in partial_steps(subject)]
    return join(figures) or note("No reduction is split into partial results.")


def assignment(subject: Subject, step: Factoring) -> tuple[str, int, int, list[list[int]]]:
    """The axis's name and extent, the number of slots, and the first elements of the first slots.

    They are found by running the partial stage's own index, so they show what the kernel does.
    """
    op, slot = _partial(subject, step)
    point = Point(
        {**subject.origin.values, **{x.node: 0 for x in op.axis + op.reduce_axis}},
        subject.origin.arrays,
    )
    own = [limit for limit in op.limits if slot.node in limit.value.uses]
    count = point.number(slot.stop)
    name, value, extent = (
        (own[-1].name, own[-1].value, own[-1].extent) if own else (slot.name, slot.node, slot.stop)
    )
    moving = [axis for axis in op.reduce_axis if axis.node in value.uses]

    def elements(number: int) -> list[int]:
        points = islice(_points(point.at(slot.node, number), moving), _LONGEST_SEARCH)
        live = (p for p in points if all(p.number(x.value) < p.number(x.extent) for x in own))
        return [p.number(value) for p in islice(live, _MOST_COLUMNS + 1)]

    return name, point.number(extent), count, list(map(elements, range(min(count, _MOST_SLOTS))))


def _partial(subject: Subject, step: Factoring) -> tuple[ComputeOp, Axis]:
    """The partial stage as `step` left it, and its new axis."""
    s = subject.lowering.schedule
    before, _ = replay(s._state.outputs, takewhile(lambda x: x is not step, s.steps))
    state, results = step.apply(before)
    op = state.stage(results[0], step).op
    key = step.made(("axis", len(op.axis) - 1))
    return op, next(axis for axis in op.axis if axis.key == key)


def _points(point: Point, axes: Sequence[Axis]) -> Iterator[Point]:
    if not axes:
        yield point
        return
    for value in range(point.number(axes[0].start), point.number(axes[0].stop)):
        yield from _points(point.at(axes[0].node, value), axes[1:])


def _figure(subject: Subject, controls: Controls, step: Factoring) -> Markup:
    title, same = h("code", highlight(str(step))), subject.links.step(step)
    try:
        name, extent, count, slots = assignment(subject, step)
    except Unknown:
        return drawing.figure(title, note("Its extent depends on the data."), same=same)
    in_columns = extent <= _MOST_COLUMNS
    rows = [
        _row(number, elements, extent if in_columns else None)
        for number, elements in enumerate(slots)
    ]
    more = count > len(slots) and note(f"And {plural(count - len(slots), 'more slot')}.")
    merge = f" Then {step.tensor.name} merges the {plural(count, 'slot')}."
    forms = controls.editable and isinstance(step, TileReduction) and _forms(same, step)
    rule = h("p", _rule(step, name, extent), merge)
    return drawing.figure(title, h("div.slots", rows), more, rule, forms, same=same)


def _forms(token: str, step: TileReduction) -> Markup:
    """The three ways to tile a reduction, each one click from the others."""
    threads = step.num_threads
    size = threads or step.tile_size
    forms = {
        "position in a tile": {"strategy": "outer_reduction", "tile_size": size},
        "chunk, by tile size": {"strategy": "outer_parallel", "tile_size": size},
        "chunk, by thread count": {"strategy": "outer_parallel", "num_threads": size},
    }
    current = 2 if threads else int(step.strategy == "outer_parallel")
    buttons = [
        button(text, "revise", token, changes, aria_pressed=n == current)
        for n, (text, changes) in enumerate(forms.items())
    ]
    return segmented("A slot for each", buttons)


def _row(number: int, elements: Sequence[int], columns: int | None) -> Markup:
    """With few enough elements, each has a column of its own."""
    if columns is None:
        cells = [h("span.cell.live", x) for x in elements[:_MOST_LISTED]]
        cells += [h("span.gap", "…")] * (len(elements) > _MOST_LISTED)
    else:
        cells = [
            h("span.cell.live", x) if x in elements else h("span.cell.idle") for x in range(columns)
        ]
    empty = not elements and h("span.faint", "empty: it keeps the identity")
    return h("div.slot", h("code", f"slot {number}"), h("span.cells", cells), empty)


def _rule(step: Factoring, name: str, extent: int) -> object:
    if not isinstance(step, TileReduction):
        return f"Each value of {step.axis.name} has a slot."
    size, threads = step.tile_size, step.num_threads
    if threads:
        chunk = max(-(-extent // threads), 1)
        lead = f"Chunks are ceil({extent} / {threads}) = {chunk} long. The slot is the thread, "
        return lead, h("code", f"{name} // {chunk}"), "."
    if step.strategy == "outer_parallel":
        return (
            "The slot is the chunk's number, not its offset: ",
            h("code", f"{name} // {size}"),
            ".",
        )
    return "The slot is the position in a tile: ", h("code", f"{name} % {size}"), "."


VIEW = View("Slots", picture, applies=lambda subject: bool(partial_steps(subject)))
