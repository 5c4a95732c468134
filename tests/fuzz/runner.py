"""Runs cases in a child process, so that a crash or a hang is a failure like any other."""

import argparse
import gc
import multiprocessing
import re
import signal
import time
import traceback
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from tests.fuzz.cases import Case
from tests.fuzz.harness import Disagreement

SECONDS_PER_CASE = 120


class Result(NamedTuple):
    """`kind` is "ok", "refused", or a short name that failures of one cause tend to share."""

    kind: str
    detail: str
    script: str

    @property
    def failed(self):
        return self.kind not in ("ok", "refused")


def run_here(job, announce=lambda script: None):
    """Run a seed's case, or a script."""
    case = Case(job)
    try:
        if isinstance(job, str):
            case.lines = [last := job.rstrip()]
        else:
            last = case.write()
        announce(case.script)
        exec(last, case.names)
    except Disagreement as error:
        return Result(*error.args, case.script)
    except Exception as error:
        if "access violation" in str(error):  # on Windows, ctypes turns a crash into an OSError
            return Result("crash: SIGSEGV", str(error), case.script)
        frame = traceback.extract_tb(error.__traceback__)[-1]
        kind = f"{type(error).__name__} in {Path(frame.filename).name}:{frame.name}"
        return Result(kind, "".join(traceback.format_exception(error, limit=-5)), case.script)
    kind, _, detail = case.names["outcome"].partition(": ")
    return Result(kind, detail, case.script)


def serve(pipe):
    gc.freeze()
    gc.set_threshold(50_000)
    while True:
        pipe.send(run_here(pipe.recv(), pipe.send))


def _cause(exit_code):
    """Each system has its own word for touching a protected page."""
    name = signal.Signals(-exit_code).name if exit_code < 0 else exit_code
    return "SIGSEGV" if name in ("SIGBUS", 0xC0000005) else name


class Worker:
    def __init__(self):
        self.process = None

    def run(self, job):
        if self.process is None:
            context = multiprocessing.get_context("spawn")
            self.pipe, theirs = context.Pipe()
            self.process = context.Process(target=serve, args=(theirs,), daemon=True)
            self.process.start()
            theirs.close()
        self.pipe.send(job)
        script = f"# seed {job}\n"
        try:
            while self.pipe.poll(SECONDS_PER_CASE):
                if isinstance(message := self.pipe.recv(), Result):
                    return message
                script = message
            kind = "hang"
        except (EOFError, ConnectionError):
            self.process.join()
            code = self.process.exitcode
            kind = f"crash: {_cause(code)}"
        self.close()
        return Result(kind, "", script)

    def close(self):
        if self.process is not None:
            self.process.kill()
            self.process.join()
        self.process = None

    def reduced(self, result):
        """The same failure, with as few schedule steps as still give it."""
        lines = result.script.splitlines()
        first = next((at + 1 for at, x in enumerate(lines) if x.startswith("s = ")), len(lines))
        for at in reversed(range(first, len(lines) - 1)):
            attempt = self.run("\n".join(lines[:at] + lines[at + 1 :]))
            if attempt.kind == result.kind:
                result, lines = attempt, lines[:at] + lines[at + 1 :]
        return result


def gist(refusal):
    """A refusal without its step, names and numbers."""
    return re.sub(r"\b\w*\d[\w.]*|\b[ijlpkr]\b[\w.]*|`.*?`", "_", refusal.split("): ")[-1])[:110]


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    parser.add_argument("--cases", type=int, default=20_000)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--out", type=Path, help="write each failure's script here, not to stdout")
    parser.add_argument("--refusals", action="store_true", help="count the reasons for refusal")
    options = parser.parse_args()
    worker, kinds, refusals, started = Worker(), Counter(), {}, time.monotonic()
    for done, seed in enumerate(range(options.first, options.first + options.cases), 1):
        result = worker.run(seed)
        kinds[result.kind] += 1
        if result.failed:
            if kinds[result.kind] <= 3 and result.kind != "hang":
                result = worker.reduced(result)
            heading = f"seed {seed}: {result.kind}"
            comment = "".join(f"# {line}\n" for line in [heading, *result.detail.splitlines()])
            if options.out:
                options.out.mkdir(parents=True, exist_ok=True)
                (options.out / f"seed_{seed}.py").write_text(comment + result.script)
            print(heading if options.out else comment + result.script, flush=True)
        elif result.kind == "refused":
            refusals.setdefault(gist(result.detail), []).append(f"seed {seed}: {result.detail}")
        if done % 1000 == 0 or done == options.cases:
            print(f"{done} cases in {time.monotonic() - started:.0f} s: {dict(kinds)}", flush=True)
    worker.close()
    for alike in sorted(refusals.values(), key=len, reverse=True) if options.refusals else ():
        print(f"{len(alike):6} like {alike[0]}")
    return int(bool(kinds.keys() - {"ok", "refused"}))
