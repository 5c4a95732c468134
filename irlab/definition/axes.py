"""Symbolic sizes, and the axes that a computation loops over."""

from __future__ import annotations

import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from irlab import ir
from irlab.arith import simplify
from irlab.definition.elements import parse_type
from irlab.definition.expr import Expr, index_node, user_value
from irlab.definition.ranges import AxisVar, Natural
from irlab.errors import DefinitionError
from irlab.ir import INDEX, INT32, INT64, build
from irlab.ir.expr import Symbol


class SizeSymbol(Symbol, Natural):
    """A symbol that is never negative."""

    __slots__ = ()


def checked_name(name: object) -> str:
    if isinstance(name, str) and name.encode(errors="replace").decode() != name:
        raise DefinitionError(f"The name {name!r} is not valid Unicode.")
    if not isinstance(name, str) or not name:
        raise DefinitionError(f"A name must be a non-empty string, not {name!r}.")
    return name


class Var(Expr):
    """A named value: a symbolic size, a scalar argument or an axis."""

    _node: ir.Var

    @property
    def name(self) -> str:
        """The name it was given."""
        return self._node.name


def _symbol(kind: type[Symbol], name: str, dtype: object) -> Var:
    type = parse_type(dtype)
    return Var(kind(checked_name(name), INDEX if type in (INT32, INT64) else type), type)


def var(name: str = "n", dtype: object = "int32") -> Var:
    """A symbolic size or, if it is listed in `args`, a scalar argument."""
    return _symbol(Symbol, name, dtype)


def size_var(name: str = "n", dtype: object = "int32") -> Var:
    """Like `var`, but known not to be negative."""
    if parse_type(dtype) not in (INT32, INT64):
        raise DefinitionError(f"The size {name} must be int32 or int64, not {dtype}.")
    return _symbol(SizeSymbol, name, dtype)


class Domain(NamedTuple):
    """An axis's first value and number of values; each an `int` if constant."""

    min: int | Expr
    extent: int | Expr


class Axis(Var):
    """One loop of a computation, over `start <= axis < stop`.

    Replaying a schedule makes its axes anew; `key` is what stays the same.
    """

    def __init__(
        self, var: ir.Var, start: ir.Expr, stop: ir.Expr, is_reduction: bool, key: Hashable = None
    ) -> None:
        super().__init__(var)
        self.start, self.stop = start, stop
        self.is_reduction = is_reduction
        self.key = var if key is None else key

    @property
    def node(self) -> ir.Var:
        """The IR variable that stands for this axis in a body."""
        return self._node

    @property
    def length(self) -> ir.Expr:
        """`stop - start`, in the IR."""
        return simplify(build.sub(self.stop, self.start))

    @property
    def dom(self) -> Domain:
        """The declared range, before bound inference."""
        return Domain(user_value(self.start), user_value(self.length))

    @property
    def var(self) -> Axis:
        """The axis itself, for code written for TVM."""
        return self


def reduce_axis(dom: Sequence[object], name: str = "k") -> Axis:
    """An axis to reduce over, from `dom[0]` up to but not including `dom[1]`.

    The ends may depend on outer axes and on tensor values.
    """
    checked_name(name)
    if not isinstance(dom, Sequence) or len(dom) != 2:
        raise DefinitionError(
            f"The range of {name} must be a pair, not {dom!r}.", "Write reduce_axis((0, n))."
        )
    start, stop = (simplify(index_node(end, f"An end of {name}'s range")) for end in dom)
    return Axis(AxisVar(name, start, stop), start, stop, is_reduction=True)


@dataclass(frozen=True)
class ThreadAxis:
    """One dimension of a GPU's grid of blocks or threads."""

    tag: str

    def __repr__(self) -> str:
        return f'te.thread_axis("{self.tag}")'


def thread_axis(tag: str) -> ThreadAxis:
    """The grid dimension "blockIdx.x", "threadIdx.y" or the like, or "vthread", for `bind`."""
    if not (isinstance(tag, str) and re.fullmatch(r"(block|thread)Idx\.[xyz]|vthread", tag)):
        raise DefinitionError(
            f"{tag!r} is not a thread axis.",
            'Use "blockIdx.x" or "threadIdx.x" (or .y, .z), or "vthread".',
        )
    return ThreadAxis(tag)
