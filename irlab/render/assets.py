"""The front end's files, as the single strings that a widget or a page takes."""

from __future__ import annotations

import re
from functools import cache

from irlab import resources
from irlab.render.markup import Markup, h

_IMPORT = re.compile(r'^import \{[^}]*\} from "\./([\w.]+)";\n', re.MULTILINE)


def _read(name: str) -> str:
    return (resources.folder("widgets") / name).read_text(encoding="utf-8")


@cache
def script() -> str:
    """`main.js` with its imports written out, since anywidget loads one module."""
    included: set[str] = set()

    def inline(name: str) -> str:
        if name in included:
            return ""
        included.add(name)
        return _IMPORT.sub(lambda match: inline(match[1]), _read(name))

    return inline("main.js")


@cache
def styles(*sheets: str) -> str:
    """`base.css` and these others. Every saved output holds a copy, so it is kept small."""
    text = "".join(_read(f"{sheet}.css") for sheet in ("base", *sheets))
    return re.sub(r"\s*\n\s*", " ", re.sub(r"/\*.*?\*/", "", text, flags=re.DOTALL))


def style_element(*sheets: str) -> Markup:
    return h("style", Markup(styles(*sheets)))
