"""`tvm.testing`: what tutorials and unit tests check their results with."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from irlab import lazy
from irlab.compat.tvm import _math, _scope, nd
from irlab.compat.tvm._module import enabled as device_enabled
from irlab.compat.tvm._objects import IntImm

_pytest = lazy.module("pytest")

_ABSENT_FEATURES = """
    gpu multi_gpu cuda cudnn cublas nvptx tensorcore matrixcore rocm opencl vulkan metal hexagon rpc
"""
__getattr__: Callable[[str], Any] = _scope.absent_members("tvm.testing")


def assert_allclose(actual: Any, desired: Any, rtol: float = 1e-7, atol: float = 1e-7) -> None:
    """NumPy's check, except that the shapes must be equal."""
    actual, desired = np.asarray(actual), np.asarray(desired)
    np.testing.assert_equal(actual.shape, desired.shape, "The shapes differ.")
    np.testing.assert_allclose(actual, desired, rtol=rtol, atol=atol)


def assert_prim_expr_equal(lhs: Any, rhs: Any) -> None:
    """Fail unless two index expressions can be proved equal."""
    difference = _math.simplified(lhs - rhs)
    if type(difference) is not IntImm or difference != 0:
        raise AssertionError(f"`{lhs}` and `{rhs}` differ by `{difference}`.")


def enabled_targets() -> list[tuple[str, nd.Device]]:
    """Each target that runs here, with its device."""
    return [("llvm", nd.cpu())]


def _mark(name: str, *args: object, **options: object) -> Callable[[Any], Any]:
    """A decorator that puts one of pytest's marks on a function, if pytest is in use.

    As in TVM, the function itself stays as it is, so a script can still call it.
    """

    def decorator(test: Any) -> Any:
        if pytest := sys.modules.get("pytest"):
            mark = getattr(pytest.mark, name)(*args, **options).mark
            test.pytestmark = [*getattr(test, "pytestmark", ()), mark]
        return test

    return decorator


def _needs(feature: str, is_here: bool) -> Callable[..., Any]:
    def decorator(test: Any = None, **options: object) -> Any:
        if test is None:
            return decorator
        if is_here:
            return test
        reason = f"irlab's TVM layer has no {feature}"
        test.__unittest_skip__, test.__unittest_skip_why__ = True, reason
        return _mark("skip", reason=reason)(test)

    decorator.__doc__ = f"A decorator that has a test runner {'run' if is_here else 'skip'} a test."
    return decorator


def parametrize_targets(*given: Any) -> Any:
    """A decorator that has pytest give a test each `target` and `dev` that runs here."""

    def decorator(test: Any, targets: Sequence[Any] = given or ["llvm"]) -> Any:
        names = [x for x in ("target", "dev") if x in inspect.signature(test).parameters]
        enabled = [{"target": x, "dev": nd.cpu()} for x in targets if device_enabled(x)]
        return _mark("parametrize", names, [[each[x] for x in names] for each in enabled])(test)

    return decorator(given[0], ["llvm"]) if given and callable(given[0]) else decorator


def main() -> None:
    """Run the tests of the calling script under pytest, and exit with its status."""
    sys.exit(_pytest.main([sys._getframe(1).f_code.co_filename, *sys.argv[1:]]))


def _install_request_hook(depth: int) -> None:
    """Nothing to do. TVM's tutorials call it to redirect the downloads of their own test runs."""


_DECORATORS = {f"requires_{x}": _needs(x, False) for x in _ABSENT_FEATURES.split()}
_DECORATORS |= {x: _needs(x, True) for x in ("requires_llvm", "uses_gpu", "slow")}
globals().update(_DECORATORS)
utils = _scope.namespace("tvm.testing.utils", install_request_hook=_install_request_hook)
__all__ = [
    "assert_allclose", "assert_prim_expr_equal", "device_enabled", "enabled_targets", "main",
    "parametrize_targets", "utils", *_DECORATORS,
]  # fmt: skip
