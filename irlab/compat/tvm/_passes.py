"""TVM's pass contexts. Scripts enter one around `tvm.build`, under several names."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

from irlab.compat.tvm._scope import unsupported


class PassContext:
    """irlab has no optimization levels, so only a request for custom passes matters."""

    _entered: ClassVar[list[PassContext]] = []

    def __init__(
        self,
        opt_level: int = 2,
        required_pass: Sequence[str] | None = None,
        disabled_pass: Sequence[str] | None = None,
        instruments: object = None,
        config: Mapping[str, Any] | None = None,
        **options: object,
    ) -> None:
        self.opt_level, self.config = opt_level, dict(config or {})
        self.required_pass, self.disabled_pass = (
            list(required_pass or ()),
            list(disabled_pass or ()),
        )
        if options.get("add_lower_pass") or self.config.get("tir.add_lower_pass"):
            raise unsupported("A TIR pass", "Write an irlab.Pass, and give it to s.add_pass.")

    @staticmethod
    def current() -> PassContext:
        """The context of the innermost `with`, or a default one."""
        return PassContext._entered[-1] if PassContext._entered else PassContext()

    def __enter__(self) -> Self:
        self._entered.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        self._entered.pop()


def build_config(opt_level: int = 2, *ignored: object, **options: Any) -> PassContext:
    """`PassContext`, as it was called before TVM 0.7, and in Relay."""
    return PassContext(opt_level, **options)
