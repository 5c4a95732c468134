"""The type in which TVM combines two operands, where that is not irlab's.

In TVM a Python number is an int32 or a float32, so `pixel * 3` does not wrap at 256. In irlab it
takes its neighbour's type.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from irlab import ir
from irlab.definition.elements import python_number
from irlab.definition.expr import Expr

#: The operators behind `topi` are given the same tensors, and are written for irlab's rules.
_in_script = ContextVar("in_script", default=False)


@contextmanager
def tvm_rules() -> Iterator[None]:
    """Promote as TVM does, while a script's own function builds a body."""
    token = _in_script.set(True)
    try:
        yield
    finally:
        _in_script.reset(token)


def _type(operand: object) -> ir.Type | None:
    if isinstance(operand, Expr):
        return operand._stored_as
    return {int: ir.INT32, float: ir.FLOAT32}.get(type(python_number(operand)))


def _converted(operand: Any, other: object) -> Any:
    own, theirs = _type(operand), _type(other)
    if not (isinstance(operand, Expr) and own and theirs and own.lanes == theirs.lanes == 1):
        return operand
    integers = own.is_integer and theirs.is_integer
    if isinstance(other, Expr):  # an unsigned type wins over a signed one that is no wider
        gives_way = (
            integers and (own.kind, theirs.kind) == ("int", "uint") and own.bits <= theirs.bits
        )
    else:
        gives_way = (integers or (own.is_float and theirs.is_float)) and own.bits < theirs.bits
    return operand.astype(str(theirs)) if gives_way else operand


def promoted(a: Any, b: Any) -> tuple[Any, Any]:
    """`a` and `b`, converted so that irlab's rules then give TVM's type."""
    return (_converted(a, b), _converted(b, a)) if _in_script.get() else (a, b)


def promoting(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return functools.wraps(function)(lambda a, b: function(*promoted(a, b)))
