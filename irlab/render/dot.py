"""Graphs of labelled boxes, as DOT text and as SVG."""

from __future__ import annotations

import re
import threading
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple
from unicodedata import east_asian_width

from irlab import lazy
from irlab.errors import Error
from irlab.render import drawing
from irlab.render.markup import h
from irlab.threads import on_large_stack

graphviz, pygraphviz = lazy.module("graphviz"), lazy.module("pygraphviz")

#: Past this a graph is unreadable and slow to lay out, so the rest is summed up in one node.
_MOST_NODES = 150
_LONGEST_LABEL = 56
#: In points, of which Graphviz has 72 to its inch.
_FONT_SIZE, _LETTER_WIDTH, _LINE_HEIGHT, _MARGIN = 11, 6.6, 13, 10
_STYLES = {"input": "rounded,dashed", "output": "rounded,bold", "step": "solid"}
_DRAWN_NODE = re.compile(r'(<g id="n(\d+)".*?)(?=</g>)', re.DOTALL)
_graphviz_lock = threading.Lock()


class Node(NamedTuple):
    """A box's text, and its links: what it is, and what it is part of."""

    lines: list[str]
    same: str
    of: str


@dataclass(frozen=True)
class Graph:
    """One graph. Node `n` has the id `n{n}`."""

    dot: str
    nodes: tuple[Node, ...] = field(repr=False)

    @cached_property
    def svg(self) -> str:
        """The drawing. Raises `irlab.Error` on a machine where Graphviz cannot be loaded."""
        with _graphviz_lock:
            boxes = _empty_boxes(self)
        return _DRAWN_NODE.sub(lambda box: _labelled(box[1], self.nodes[int(box[2])]), boxes)


class GraphBuilder:
    def __init__(self, name: str, direction: str) -> None:
        font = {"fontname": "Courier", "fontsize": str(_FONT_SIZE)}
        spacing = {"nodesep": "0.18", "ranksep": "0.3"}
        self._dot: Any = graphviz.Digraph(
            name,
            graph_attr={"rankdir": direction, "bgcolor": "none"} | spacing,
            node_attr={"shape": "box", "style": "rounded", "height": "0.32"} | font,
            edge_attr={"arrowsize": "0.6"},
        )
        self._ids: dict[Hashable, str] = {}
        self._nodes: list[Node] = []
        self._left_out = 0

    def node(self, key: Hashable, lines: list[str], role: str, same: str, of: str = "") -> None:
        if len(self._nodes) < _MOST_NODES:
            self._ids[key] = self._add(lines, role, same, of)
        else:
            self._left_out += 1

    def edge(self, source: Hashable, sink: Hashable) -> None:
        if source in self._ids and sink in self._ids:
            self._dot.edge(self._ids[source], self._ids[sink])

    def finish(self) -> Graph:
        if self._left_out:
            self._add([f"and {self._left_out} more"], "step", "", "")
        return Graph(self._dot.source, tuple(self._nodes))

    def _add(self, lines: list[str], role: str, same: str, of: str) -> str:
        short = [x if len(x) <= _LONGEST_LABEL else x[: _LONGEST_LABEL - 1] + "…" for x in lines]
        # Graphviz reads backslashes, entities and <...> in a label, and these must stay text.
        label = r"\n".join(graphviz.escape(x.replace("&", "&amp;")) for x in short)
        name = f"n{len(self._nodes)}"
        self._nodes.append(Node(short, same, of))
        looks = {"id": name, "style": _STYLES.get(role), "class": role}
        self._dot.node(name, graphviz.nohtml(label), **looks)
        return name


@on_large_stack
def _empty_boxes(graph: Graph) -> str:
    """Graphviz is given sizes and no text. To measure text it would load the system's fonts, with
    warnings on stderr, and draw differently on each machine.
    """
    try:
        blank = pygraphviz.AGraph(string=graph.dot)
    except ImportError as error:
        raise Error(
            f"Graphs cannot be drawn here, because pygraphviz does not load ({error}).",
            "On Debian or Ubuntu it needs: apt install libglib2.0-0 libxrender1 libxext6 libexpat1."
            " Elsewhere, install Graphviz and then pygraphviz, or give the graph's DOT text to any"
            " Graphviz viewer.",
        ) from None
    for number, node in enumerate(graph.nodes):
        letters = max(sum(1 + (east_asian_width(x) in "WF") for x in line) for line in node.lines)
        blank.get_node(f"n{number}").attr.update(
            label="",
            width=(letters * _LETTER_WIDTH + 2 * _MARGIN) / 72,
            height=(len(node.lines) * _LINE_HEIGHT + _MARGIN) / 72,
        )
    drawn: bytes = blank.draw(format="svg", prog="dot")
    return drawn.decode()


def _labelled(box: str, node: Node) -> str:
    """The SVG of an empty box, with its text in the middle."""
    outline = " ".join(re.findall(r' (?:d|points)="([^"]*)"', box))
    points = [tuple(map(float, x)) for x in re.findall(r"(-?[\d.]+),(-?[\d.]+)", outline)]
    x, y = ((min(side) + max(side)) / 2 for side in zip(*points, strict=True))
    first = y + _FONT_SIZE / 3 - (len(node.lines) - 1) * _LINE_HEIGHT / 2
    texts = [drawing.text(line, x, first + n * _LINE_HEIGHT) for n, line in enumerate(node.lines)]
    return box + str(h("g", texts, font_family="Courier,monospace", font_size=_FONT_SIZE))
