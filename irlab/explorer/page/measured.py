"""What the session has measured, for the Time tab and the downloaded report."""

from __future__ import annotations

from irlab.explorer.page.status import seconds_of
from irlab.explorer.session.measuring import Result
from irlab.explorer.session.session import Session
from irlab.render.report import Run
from irlab.render.time.overview import Measured
from irlab.render.time.roofline import Tried


def measured(session: Session) -> Measured:
    """Only kernels for the same machine and data, and not wrong ones, share a roofline."""
    current = session.record
    history = [
        Tried(number, x.title, x.estimate, seconds_of(x), x is current)
        for number, x in enumerate(session.history.values())
        if x.estimate
        and x.setup.setting == current.setup.setting
        and not (x.result and x.result.ok is False)
    ]
    return Measured(seconds_of(current), current.profile, history)


def run(session: Session) -> Run:
    result = session.record.result or Result(message="The run had not finished.")
    error = f", with a largest error of {result.max_error:.2g}" * (result.ok is not None)
    verdict = f"{result.verdict.capitalize()}{error}. {result.message}".strip()
    return Run(session.version.subject, verdict, measured(session))
