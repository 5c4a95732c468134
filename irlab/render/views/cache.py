"""A small instance's accesses through a toy cache, beside those of the loops with no schedule.

The HTML shows how each run ends. In a live page, `widgets/film.js` plays them from the start.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import groupby

from irlab.render import drawing
from irlab.render.caching import lru
from irlab.render.caching.film import Film, Films, Line, films
from irlab.render.controls import Controls, field_label, note, toolbar
from irlab.render.highlight import highlight
from irlab.render.markup import Markup, action, h, join, prose, table
from irlab.render.subject import Subject
from irlab.render.view import View

#: In accesses a second.
_SPEEDS, _USUAL_SPEED = (4, 30, 200, 1500), 200
#: `cache.css` has a shade for each number of fetches up to this.
_DARKEST = 4


def applies(subject: Subject) -> bool:
    """A GPU's threads do not take turns, and edited IR has no schedule to scale down."""
    return subject.follows_schedule() and not subject.lowering.target.is_gpu


def picture(subject: Subject, controls: Controls) -> Markup:
    made = controls.detail(subject, "films", lambda: films(subject))
    if made is None:
        return note("Following a small instance…")
    if not made.scheduled.accesses:
        return note("At these sizes the kernel touches no memory.")
    usual = lru.telling_capacity(made.unscheduled.misses, len(made.unscheduled.lines))
    sizes = [str(capacity) for capacity in lru.CAPACITIES]
    size, choice = controls.pick("capacity", "Lines in the cache", sizes, str(usual))
    runs = {"No schedule": made.unscheduled}
    if made.scheduled is not made.unscheduled:
        runs["This schedule"] = made.scheduled
    figures = [
        subject.once(
            ("run", title, size, controls.live),
            partial(_run, title, film, int(size), made.line_length, controls.live),
        )
        for title, film in runs.items()
    ]
    purpose = (
        "Memory comes into a cache a line at a time, and pushes out the line that was used longest "
        "ago. A schedule that finishes with a line before it is pushed out fetches it only once."
    )
    key = drawing.legend(
        held="in the cache",
        once="fetched once",
        often="fetched again, and again",
        **({"hit": "hit", "miss": "miss"} if controls.live else {}),
    )
    rows = [(title, *(f"{n:,}" for n in film.misses.values())) for title, film in runs.items()]
    longest = max(len(film.accesses) for film in runs.values())
    return h(
        "div.picture.film",
        h("p.purpose", purpose),
        toolbar(controls.live and _player(longest), choice),
        h("div.figures.runs", figures),
        key,
        table(("Misses, with this many lines", *sizes), rows),
        _how_it_was_scaled(made, int(size)),
    )


def _player(length: int) -> Markup:
    """These controls have no `data-do`: playing needs nothing from Python."""
    buttons = [
        h("button", text, type="button", data_play=name)
        for name, text in (("toggle", "Play"), ("step", "Step"), ("miss", "Next miss"))
    ]
    place = h("input", type="range", min=0, max=length, aria_label="Access", data_play="seek")
    speeds = [h("option", f"{x:,} a second", value=x, selected=x == _USUAL_SPEED) for x in _SPEEDS]
    speed = field_label("Speed", h("select", speeds, data_play="speed"))
    return h("span.player", buttons, place, speed)


def _run(title: str, film: Film, capacity: int, length: int, is_live: bool) -> Markup:
    fates = lru.outcomes(film.touched, capacity)
    fetches = Counter(x for x, fate in zip(film.touched, fates, strict=True) if fate != lru.HIT)
    cells = [line * length + place for line, place in zip(film.touched, film.places, strict=True)]
    names = {
        cell: f"{x.array}[{', '.join(map(str, x.indices))}]"
        for cell, x in dict(zip(cells, film.accesses, strict=True)).items()
    }
    drawn = {
        line: h(
            "span.cache-line",
            (h("i", title=names.get(n * length + place)) for place in range(length)),
            data_fetches=min(fetches[n], _DARKEST),
        )
        for n, line in enumerate(film.lines)
    }
    arrays = [
        h("div.array", h("code", name), _blocks(list(lines), drawn))
        for name, lines in groupby(film.lines, lambda line: line.array)
    ]
    missed, count = lru.misses(fates), len(fates)
    total = h("b.total", f"{missed:,} {'miss' if missed == 1 else 'misses'}")
    cut_short = film.is_cut_short and "the first "
    caption = h("b", title), ": ", total, h("div.muted", " in ", cut_short, f"{count:,} accesses")
    stores = [int(access.is_store) for access in film.accesses]
    return h(
        "figure.run",
        h("figcaption", caption),
        is_live and h("div.so-far", h("span.counts"), h("span.now")),
        h("div.arrays", arrays, role="img", aria_label=f"The cache lines that {title} touches"),
        data_film=is_live and action(cells, stores, fates),
        style=f"--line-length:{length}",
    )


def _blocks(lines: Sequence[Line], drawn: Mapping[Line, Markup]) -> Markup:
    """A grid for each plane of the last two axes. Rows and columns never touched are left out."""
    columns = sorted({line.column for line in lines})
    blocks = []
    for _, plane in groupby(lines, lambda line: line.row[:-1]):
        rows = dict.fromkeys((line.array, line.row) for line in plane)
        grid = (drawn.get(Line(*row, column)) or h("span") for row in rows for column in columns)
        blocks.append(h("div.block", grid))
    return h("div.blocks", blocks, style=f"--columns:{len(columns)}")


def _how_it_was_scaled(made: Films, capacity: int) -> Markup:
    instance = made.instance
    resized = [
        (h("code", highlight(real.call())), " became ", h("code", highlight(small.call())))
        for real, small in instance.resized
    ]
    facts = [
        f"The instance is a corner of your computation: at most the first {instance.side} indices "
        "along each axis of the result and of each reduction, and whatever those read. "
        "It has your steps, with their sizes cut down to match.",
        *resized,
        *(prose(f"`{x.method}` is left out: it needs the real sizes.") for x in instance.left_out),
        f"The cache holds {capacity} lines of {made.line_length} elements, and each row of an "
        "array begins a line. It stands for any cache that is too small for the data, so it shows "
        "the trend, and not your machine's counts. The Time tab has the real sizes.",
        prose(
            "The accesses are those of the `bounds` stage, before any value is kept in a register. "
            "Vector lanes and threads take turns."
        ),
    ]
    return join(h("b", "How this was scaled down"), h("ul.facts", (h("li", x) for x in facts)))


VIEW = View("Cache", picture, applies=applies)
