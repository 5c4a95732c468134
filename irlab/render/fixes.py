"""Fixes, each with its predicted gain: as buttons, or as text where there is nothing to click."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from irlab.render.markup import Markup, button, h
from irlab.render.words import gain_tag

TRYING = h("div.fixes.muted", "Trying fixes…")


class Offer(NamedTuple):
    title: str
    gain: float | None


def fix_list(offers: Sequence[Offer]) -> Markup | None:
    items = [h("li", h("span", title), " ", gain_tag(gain)) for title, gain in offers]
    return h("div.fixes", h("span.muted", "Fixes"), h("ul", items)) if items else None


def fix_buttons(offers: Sequence[Offer], *do: object) -> Markup | None:
    """Each sends `do`, and then its title."""
    buttons = [
        button((h("span", title), " ", gain_tag(gain)), *do, title, style="fix")
        for title, gain in offers
    ]
    return h("div.fixes", buttons, role="group", aria_label="Fixes") if buttons else None
