"""A lowering as Graphviz graphs: its dataflow, its loop tree, and how its axes relate."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

from irlab import ir
from irlab.definition.axes import Axis
from irlab.definition.tensor import Tensor
from irlab.driver.lower import Lowering
from irlab.ir.names import quoted
from irlab.render.dot import Graph, GraphBuilder
from irlab.render.links import Links, line_token
from irlab.render.subject import Subject
from irlab.schedule.relations import Split, loop_extents
from irlab.schedule.state import StageState


def graphs(lowering: Lowering) -> dict[str, Graph]:
    """The graphs by name. Each has `.dot` and `.svg`, which are the same every time."""
    subject = Subject(lowering)
    return {name: make(subject) for name, make in GRAPHS.items()}


def _dataflow(subject: Subject) -> Graph:
    ctx, drawing = subject.lowering._context, GraphBuilder("dataflow", "LR")

    def add(tensor: Tensor, role: str, *notes: str) -> None:
        shape = f"{tensor.dtype}[{', '.join(map(str, tensor.extents))}]"
        lines = [quoted(ctx.names[tensor]), shape, *notes]
        drawing.node(tensor.key, lines, role, subject.links.tensor(tensor))

    for tensor in ctx.state.inputs:
        add(tensor, "input")
    for stage in ctx.state.stages.values():
        notes = ["inlined"] if stage.is_inlined else []
        if stage.placement and not stage.is_inlined:
            parent, axis = (stage.placement.arguments[name] for name in ("parent", "axis"))
            notes = [f"at {quoted(parent.name)}, {quoted(axis.name)}"]
        for tensor in stage.op.outputs:
            add(tensor, "output" if ctx.is_argument(tensor) else "stage", *notes)
            for source in stage.op.input_tensors:
                drawing.edge(source.key, tensor.key)
    return drawing.finish()


def _loops(subject: Subject) -> Graph:
    """Drawn from the guards stage: the schedule's own loops, before any is cut or copied."""
    drawing, links = GraphBuilder("loops", "TB"), subject.links
    drawing.node(0, [quoted(subject.lowering.name)], "output", "")
    lines = subject.lines("guards")
    headlines = {line.stmt: n for n, line in enumerate(lines, 1)}
    around = [(0, 0)]
    for n, line in enumerate(lines, 1):
        stmt = line.stmt
        if not isinstance(stmt, ir.For | ir.Guard | ir.Store) or headlines[stmt] != n:
            continue
        while around[-1][0] >= line.depth:
            around.pop()
        text, role = line.text.rstrip(":"), "stage"
        if isinstance(stmt, ir.Store):
            text, role = f"{quoted(stmt.buffer.name)}[…] = …", "step"
        elif isinstance(stmt, ir.Guard):
            role = "input"
        drawing.node(n, [text], role, line_token("guards", n), links.causes(stmt))
        drawing.edge(around[-1][1], n)
        around.append((line.depth, n))
    return drawing.finish()


def _axes(subject: Subject) -> Graph:
    drawing, ctx = GraphBuilder("axes", "TB"), subject.lowering._context
    for stage in ctx.state.stages.values():
        _stage_axes(drawing, stage, ctx, subject.links)
    return drawing.finish()


def _stage_axes(drawing: GraphBuilder, stage: StageState, ctx: Any, links: Links) -> None:
    """The extents are those that bound inference chose, not those declared."""
    name, nest = ctx.name(stage), ctx.nests.get(stage.key)
    tensor, loops = links.tensor(name), {leaf.key for leaf in stage.leaves}
    roots = {root.key: root.length for root in stage.roots}
    roots |= {
        x.key: w.extent for x, w in zip(stage.op.axis, nest.computed if nest else (), strict=False)
    }
    extents = loop_extents(stage.relations, roots, ctx.facts)

    def add(axis: Axis, source: Hashable, step: object = None) -> None:
        mark = stage.marks.get(axis.key)
        lines = [f"{quoted(axis.name)} < {extents[axis.key]}"]
        lines += [mark.thread or mark.kind.value] if mark else []
        role = "output" if axis.key in loops else "input"
        same = links.step(mark.step if mark else step) or f"{tensor}:{links.tensor(axis.name)}"
        drawing.node((stage, axis.key), lines, role, same, tensor)
        drawing.edge(source, (stage, axis.key))

    drawing.node(stage, [quoted(name)], "stage", tensor)
    for root in stage.roots:
        add(root, stage)
    for relation in stage.relations:
        text = "fuse"
        if isinstance(relation, Split):
            text = (
                f"split by {relation.factor}" if relation.factor else f"split in {relation.nparts}"
            )
        drawing.node(relation, [text], "step", links.step(relation.step), tensor)
        for source in relation.sources:
            drawing.edge((stage, source.key), relation)
        for product in relation.products:
            add(product, relation, relation.step)


GRAPHS: dict[str, Callable[[Subject], Graph]] = {
    "dataflow": _dataflow,
    "loops": _loops,
    "axes": _axes,
}
