"""HTML from Python. Anything that is not already `Markup` is escaped, so names stay text."""

from __future__ import annotations

import json
from collections.abc import Iterable
from functools import cache
from html import escape

from markupsafe import Markup

__all__ = ["NOTHING", "Markup", "action", "button", "h", "join", "plural", "prose", "table"]

NOTHING = Markup()
_VOID = ("input", "meta")


def h(spec: str, *children: object, **attributes: object) -> Markup:
    """The element `tag.class.class`. Attributes that are None or False are left out."""
    opening, closing = _tags(spec)
    for name, value in attributes.items():
        if isinstance(value, bool) and name.startswith("aria_"):
            value = str(value).lower()
        if value is not None and value is not False:
            text = "" if value is True else round(value, 1) if isinstance(value, float) else value
            opening += f' {name.replace("_", "-")}="{escape(str(text))}"'
    return Markup(f"{opening}>{_flat(children)}{closing}")


@cache
def _tags(spec: str) -> tuple[str, str]:
    tag, *classes = filter(None, spec.split("."))
    opening = f'<{tag} class="{" ".join(classes)}"' if classes else f"<{tag}"
    return opening, "" if tag in _VOID else f"</{tag}>"


def join(*children: object) -> Markup:
    """Text, elements and iterables of them, side by side. None and False are nothing."""
    return Markup(_flat(children))


def _flat(children: Iterable[object]) -> str:
    parts = []
    for child in children:
        if isinstance(child, str):
            parts.append(child if isinstance(child, Markup) else escape(child))
        elif isinstance(child, Iterable):
            parts.append(_flat(child))
        elif child is not None and child is not False:
            parts.append(escape(str(child)))
    return "".join(parts)


def prose(text: str) -> Markup:
    """A message in which `backquotes` mark code."""
    parts = text.split("`")
    if len(parts) % 2 == 0:
        return join(text)
    return join(h("code", part) if n % 2 else part for n, part in enumerate(parts))


def action(*parts: object) -> str:
    """What an element's `data-do` sends to Python. An input adds its value at the end."""
    return json.dumps(parts, separators=(",", ":"))


def button(label: object, *do: object, style: str = "", **attributes: object) -> Markup:
    return h(f"button.{style}", label, type="button", data_do=action(*do), **attributes)


def table(head: Iterable[object], rows: Iterable[Iterable[object]]) -> Markup:
    top = h("thead", h("tr", (h("th", cell, scope="col") for cell in head)))
    return h("table", top, h("tbody", (h("tr", (h("td", x) for x in row)) for row in rows)))


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
