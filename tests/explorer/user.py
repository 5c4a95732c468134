"""Uses a widget as the front end does, without a browser: reads its HTML, and sends its actions."""

import json
import threading

from bs4 import BeautifulSoup

import irlab
from irlab import te
from irlab.explorer.session import runner


class User:
    def __init__(self, widget):
        self.widget, self.replies = widget, []
        widget.send = lambda content, buffers: self.replies.append((content, buffers))

    @property
    def page(self):
        regions = (getattr(self.widget, f"_{x}") for x in ("status", "schedule", "tabs", "panel"))
        page = BeautifulSoup("".join(regions), "html.parser")
        faults = page.select(".view [role=alert]:not(.mistake)")
        assert not faults, faults
        return page

    def texts(self, selector):
        return [element.get_text().strip() for element in self.page.select(selector)]

    def text(self, selector):
        return "\n".join(self.texts(selector))

    def send(self, element, *value, wait=True):
        message = {"do": [*json.loads(element["data-do"]), *value], "ticket": "t"}
        self.widget._receive(self.widget, message, [])
        if wait:
            finish()

    def find(self, label, within="button"):
        found = [
            element
            for element in self.page.select(within)
            if label in (element.get("aria-label") or element.get_text())
        ]
        exact = [x for x in found if label == (x.get("aria-label") or x.get_text())]
        assert found, f"no {label!r} among {self.texts(within)}"
        return (exact or found)[0]

    def click(self, *labels):
        for label in labels:
            self.send(self.find(label))

    def enter(self, label, value):
        """Give the input or the menu with this label a value."""
        element = self.find(label, "label, input[aria-label]")
        self.send(element.select_one("[data-do]") or element, value)


def finish():
    """Wait for all that explorers are doing on other threads."""
    while busy := list(runner._unfinished):
        busy[0].wait()
    for thread in threading.enumerate():
        if thread.name == "irlab explorer" and thread.is_alive():
            thread.join()


def doubled(n=49, factor=8, tail="auto", names=("A", "B")):
    A = te.placeholder((n,), name=names[0])
    B = te.compute((n,), lambda i: A[i] * 2, name=names[1])
    s = te.create_schedule(B.op)
    s[B].vectorize(s[B].split(B.op.axis[0], factor=factor, tail=tail)[1])
    return s, [A, B]


def exploring(*arguments, **options):
    user = User(irlab.explore(*arguments, **options))
    finish()
    return user


def exploring_example(example, **options):
    return exploring(*example, inputs=example.inputs, **example.options, **options)


def statuses(widget):
    return [step.status for step in widget.steps]
