"""IR that a user has written: reading it, and making it safe to compile."""

from __future__ import annotations

from collections.abc import Mapping

from irlab import ir
from irlab.driver.snapshot import Snapshot
from irlab.driver.stages import stage_names, stages_done
from irlab.errors import IRError, ParseError
from irlab.ir.parser.function import parse_function
from irlab.ir.verify import verify
from irlab.passes.safety.calls import refuse_unsafe_calls
from irlab.passes.safety.checks import with_index_checks
from irlab.passes.safety.signature import with_argument_checks
from irlab.passes.safety.stack import with_safe_stack
from irlab.passes.safety.walking import unsafe


def parse(text: str, externs: Mapping[str, object] | None = None) -> Snapshot:
    """The snapshot whose listing is `text`. Raises `ParseError` if it is no legal program.

    `externs` supplies the outside code that it calls, as for `build`.
    """
    if not isinstance(text, str):
        raise ParseError(f"parse takes text, not a {type(text).__name__}.", "Pass str(snapshot).")
    function = with_argument_checks(parse_function(text, stage_names))
    return Snapshot(function.stage, function, True, externs, edited=True)


def made_safe(function: ir.Function) -> ir.Function:
    """`function`, with whatever checks keep it inside its arrays. Raises `IRError` if none would.

    Edited IR comes here before the remaining stages, and again after the last. It is that second
    time that counts, so no pass has to be trusted with a program that it was not written for.
    """
    try:
        verify(function, stages_done(function))
    except IRError as error:
        if not isinstance(error.stmt, ir.Stmt):
            raise
        raise unsafe(error.stmt, error.problem, error.hint) from None
    refuse_unsafe_calls(function)
    is_final = function.stage == stage_names(function.backend)[-1]
    function = with_index_checks(with_argument_checks(function), is_final)
    return with_safe_stack(function) if is_final else function
