"""Reasons and predictions in words. Predictions are rough, so they get two digits."""

from __future__ import annotations

from collections.abc import Sequence

from irlab.cost.estimate import Estimate
from irlab.render.markup import Markup, h, prose
from irlab.render.prediction import is_comparable, is_guess

TIMES = "\N{MULTIPLICATION SIGN}"
#: A change of less than this is within what a busy machine does to a timing.
NOISE = 1.05


def two_digits(number: float) -> str:
    return f"{float(f'{number:.2g}'):,.0f}" if number >= 9.95 else f"{number:.2g}"


def times(ratio: float) -> str:
    return two_digits(ratio) + TIMES


def percent(share: float) -> str:
    return "<1%" if 0 < share < 0.005 else f"{share:.0%}"


def gain_tag(gain: float | None) -> Markup | None:
    if gain is None:
        return None
    ratio, style = max(gain, 1 / gain), "faster" if gain > 1 else "slower"
    text = f"{times(ratio) if ratio >= 1.1 else percent(ratio - 1)} {style}"
    if ratio < 1.01:
        style, text = "", "no faster"
    return h(f"span.gain.{style}", text, title="Predicted, for the whole kernel")


def from_the_floor(found: Estimate, measured: float | None) -> str:
    """How far the kernel is from the least time that any schedule could take."""
    if is_guess(found):
        return "a guess: the data sets the work"
    ratio = (measured if measured and is_comparable(found) else found.seconds) / found.floor
    whose = "this machine's" if found.machine.is_measured else "a typical machine's"
    return f"{times(ratio) if ratio >= NOISE else 'at'} {whose} floor"


def chain(links: Sequence[str]) -> Markup:
    return h("ol.chain", (h("li", prose(link)) for link in links))
