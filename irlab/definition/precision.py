"""Float arithmetic that has met no data yet, such as `0.1 * i` or `1.0 / n`.

It is kept in float64, since float64 data may come next. If it ends up in float32 instead, it is
rewritten to work in float32, which is twice as many lanes and all that some GPUs have.
"""

from __future__ import annotations

from collections.abc import Iterator

from irlab import ir
from irlab.definition.elements import in_range
from irlab.ir import FLOAT32, FLOAT64, build
from irlab.ir.expr import Number
from irlab.recursion import recursive

#: Steps at which the least rounding of an operand can change the result by a whole unit.
_JUMPS = frozenset({"floor", "ceil", "round", "trunc", "truncmod"})


def in_float32(node: ir.Expr) -> ir.Expr:
    """The float64 expression `node`, done in float32 wherever that only rounds."""
    if not all(in_range(number, FLOAT32) for number in _numbers(node)):
        return build.cast(node, FLOAT32)
    return _narrowed(node, {})


def _numbers(node: ir.Expr) -> Iterator[Number]:
    """The constants that go into its value; not those of its conditions."""
    seen = {node}
    for part in (parts := [node]):  # grows as it is read
        if isinstance(part, ir.Const):
            yield part.value
        parts += {child for child in part.children if child.type == FLOAT64} - seen
        seen.update(part.children)


@recursive
def _narrowed(node: ir.Expr, done: dict[ir.Expr, ir.Expr]) -> ir.Expr:
    if node not in done:
        match node:
            case ir.Cast(integer):
                done[node] = build.cast(integer, FLOAT32)
            case ir.Select(cond, then, otherwise):
                done[node] = build.select(cond, _narrowed(then, done), _narrowed(otherwise, done))
            case ir.Binary(name) | ir.Unary(name) | ir.Call(name) if name not in _JUMPS:
                done[node] = node.with_children([_narrowed(x, done) for x in node.children])
            case _:
                done[node] = build.cast(node, FLOAT32)
    return done[node]
