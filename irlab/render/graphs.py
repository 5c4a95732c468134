"""A lowering as Graphviz graphs: its dataflow, its loop tree, and how its axes relate."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any

from irlab import ir
from irlab.definition.axes import Axis
from irlab.definition.tensor import Tensor
from irlab.driver.lower import Lowering
from irlab.errors import Error
from irlab.ir.names import quoted
from irlab.planning.context import Context
from irlab.render.links import Links, line_token
from irlab.render.subject import Subject
from irlab.schedule.relations import Split, loop_extents
from irlab.schedule.state import StageState
from irlab.threads import on_large_stack

#: Past this a graph is unreadable and slow to lay out, so the rest is summed up in one node.
_MOST_NODES = 150
_LONGEST_LABEL = 56
_graphviz_lock = threading.Lock()


@dataclass(frozen=True)
class Graph:
    """One graph. Node `n` has the id `n{n}`, and `links[n]` says what it is and is part of."""

    dot: str
    links: tuple[tuple[str, str], ...] = field(repr=False)

    @cached_property
    def svg(self) -> str:
        """The drawing. Raises `irlab.Error` on a machine where Graphviz cannot be loaded."""
        with _graphviz_lock:
            _load_fonts()
            return _draw(self.dot)


@on_large_stack
def _draw(dot: str) -> str:
    try:
        import pygraphviz
    except ImportError as error:
        raise Error(
            f"Graphs cannot be drawn here, because pygraphviz does not load ({error}).",
            "On Debian or Ubuntu it needs: apt install libglib2.0-0 libxrender1 libxext6 libexpat1."
            " Elsewhere, install Graphviz and then pygraphviz, or give the graph's DOT text to any"
            " Graphviz viewer.",
        ) from None

    drawn: bytes = pygraphviz.AGraph(string=dot).draw(format="svg", prog="dot")
    return drawn.decode()


@cache
def _load_fonts() -> None:
    """Graphviz's own Fontconfig warns about a system's newer settings, in red in a notebook."""
    with open(os.devnull, "wb") as nowhere:
        stderr = os.dup(2)
        try:
            os.dup2(nowhere.fileno(), 2)
            _draw("digraph { a [label=a] }")
        finally:
            os.dup2(stderr, 2)
            os.close(stderr)


def graphs(lowering: Lowering) -> dict[str, Graph]:
    """The graphs by name. Each has `.dot` and `.svg`, which are the same every time."""
    subject = Subject(lowering)
    return {name: make(subject) for name, make in GRAPHS.items()}


class _Drawing:
    def __init__(self, name: str, direction: str) -> None:
        import graphviz

        font = {"fontname": "Courier", "fontsize": "11"}
        box = {"label": r"\N", "shape": "box", "style": "rounded", "height": "0.32"}
        self._dot: Any = graphviz.Digraph(
            name,
            graph_attr={
                "rankdir": direction,
                "bgcolor": "none",
                "nodesep": "0.18",
                "ranksep": "0.3",
            },
            node_attr=font | box | {"margin": "0.14,0.06"},
            edge_attr={"arrowsize": "0.6"},
        )
        self._ids: dict[Hashable, str] = {}
        self._links: list[tuple[str, str]] = []
        self._left_out = 0

    def node(self, key: Hashable, lines: list[str], role: str, same: str, of: str = "") -> None:
        if len(self._ids) >= _MOST_NODES:
            self._left_out += 1
            return
        name = self._ids[key] = f"n{len(self._ids)}"
        self._links.append((same, of))
        style = {"input": "rounded,dashed", "output": "rounded,bold", "step": "solid"}.get(role)
        self._dot.node(name, _label(lines), id=name, style=style, **{"class": role})

    def edge(self, source: Hashable, sink: Hashable) -> None:
        if source in self._ids and sink in self._ids:
            self._dot.edge(self._ids[source], self._ids[sink])

    def finish(self) -> Graph:
        if self._left_out:
            self._dot.node("rest", f"and {self._left_out} more", shape="plaintext")
        return Graph(self._dot.source, tuple(self._links))


def _label(lines: list[str]) -> Any:
    """Graphviz reads backslashes, entities and <...> in a label, and these must stay text."""
    import graphviz

    short = [x if len(x) <= _LONGEST_LABEL else x[: _LONGEST_LABEL - 1] + "…" for x in lines]
    return graphviz.nohtml(r"\n".join(graphviz.escape(x.replace("&", "&amp;")) for x in short))


def _dataflow(subject: Subject) -> Graph:
    ctx, drawing = subject.lowering._context, _Drawing("dataflow", "LR")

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
    drawing, links = _Drawing("loops", "TB"), subject.links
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
    drawing, ctx = _Drawing("axes", "TB"), subject.lowering._context
    for stage in ctx.state.stages.values():
        _stage_axes(drawing, stage, ctx, subject.links)
    return drawing.finish()


def _stage_axes(drawing: _Drawing, stage: StageState, ctx: Context, links: Links) -> None:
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
