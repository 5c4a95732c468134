"""Pickling long chains, such as a deep expression or a net of a thousand layers.

`pickle` recurses into whatever an object refers to, unless it has written that already. So an
object first hands it all that it is made from, as one list with the farthest first.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from typing import Any, TypeVar
from weakref import WeakValueDictionary

_Link = TypeVar("_Link")


class _Ancestors(list[object]):
    """It lives as long as the pickler that it was made for, and its entries in `_listed` too."""

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (), None, iter(self)


#: By thread and `id`, the list that each object is in. Otherwise each would list its own again.
_listed: WeakValueDictionary[tuple[int, int], _Ancestors] = WeakValueDictionary()


def ancestors_first(
    link: _Link, made_from: Callable[[_Link], Iterable[_Link]], make: Any, *args: object
) -> tuple[Any, ...]:
    """What `__reduce__` returns for a `link` that `make(*args)` builds again."""
    thread = threading.get_ident()
    ancestors = _listed.get((thread, id(link)))
    if ancestors is None:
        ancestors = _Ancestors()
        stack = [(earlier, False) for earlier in made_from(link)]
        while stack:
            part, is_ready = stack.pop()
            if is_ready:
                ancestors.append(part)
            elif (thread, id(part)) not in _listed:
                _listed[thread, id(part)] = ancestors
                stack += [(part, True), *[(earlier, False) for earlier in made_from(part)]]
    return _made, (ancestors, make, *args)


def _made(_ancestors: object, make: Any, *args: object) -> Any:
    return make(*args)
