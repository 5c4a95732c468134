"""Users' names as C identifiers that clash with nothing in C, in C++ or in their libraries."""

from __future__ import annotations

import re
from collections.abc import Collection
from functools import cache
from importlib import resources

from irlab.ir.names import Names, identifier

# The keywords of C and C++ that Python lacks.
_KEYWORDS = """
    alignas alignof and_eq asm auto bitand bitor bool case catch char co_await co_return co_yield
    compl concept const const_cast consteval constexpr constinit contract_assert decltype default
    delete do double dynamic_cast enum explicit export extern false float friend goto inline int
    long mutable namespace new noexcept not_eq nullptr operator or_eq private protected public
    register reinterpret_cast requires restrict short signed sizeof static static_assert static_cast
    struct switch template this thread_local throw true typedef typeid typename typeof typeof_unqual
    union unsigned using virtual void volatile xor xor_eq
"""
_RESERVED = re.compile(r"^_[A-Z_]|^IRLAB_KERNEL_|_t$|_(MAX|MIN)$")
_WINDOWS_MACROS = ("near", "far", "small", "interface", "pascal", "cdecl", "IN", "OUT")


def c_name(name: str, taken: Collection[str]) -> str:
    """The name of the C function for the kernel `name`. The object has other uses for `taken`."""
    plain = identifier(name)
    is_declared = plain in _listed("declared") or plain.startswith("pthread_")
    clashes = is_declared or _is_macro_or_keyword(plain) or plain in taken
    return Names(reserved=taken).fresh(f"irlab_{plain}") if clashes else plain


def parameter_name(name: str) -> str:
    """A parameter hides a library's function, but a macro would replace it."""
    plain = identifier(name)
    return f"arg{plain}_" if _is_macro_or_keyword(plain) or plain in _WINDOWS_MACROS else plain


def _is_macro_or_keyword(name: str) -> bool:
    return name in _KEYWORDS.split() or name in _listed("macros") or bool(_RESERVED.search(name))


@cache
def _listed(kind: str) -> frozenset[str]:
    """What the standard headers define. scripts/c_names.py writes the files."""
    text = resources.files(__package__).joinpath(f"c_{kind}.txt").read_text("utf-8")
    return frozenset(text.split())
