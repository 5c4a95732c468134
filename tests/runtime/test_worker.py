"""A worker process serves any caller, and its death is only an error."""

import os
import subprocess
import sys
import textwrap

import pytest

from irlab.runtime.worker import Worker, WorkerError

FUNCTIONS = """
import os, sys, time
from os import getpid
from time import sleep
def loaded(): print("not a reply"); return "irlab" in sys.modules
def fail(): raise KeyError("missing")
def die(): os.write(2, b"last words"); os._exit(1)
"""


@pytest.fixture
def ask(tmp_path):
    (file := tmp_path / "functions.py").write_text(FUNCTIONS)
    worker = Worker(file)

    def call(*request, **options):
        with worker.turn() as connection:
            return connection.ask(*request, **options)

    yield call
    worker.shut_down()


def test_one_process_serves_until_it_dies_or_is_late(ask):
    first = ask("getpid")
    assert first != os.getpid() and ask("loaded") is False
    with pytest.raises(WorkerError, match="missing") as raised:
        ask("fail")
    assert (raised.value.kind, ask("getpid")) == ("KeyError", first)
    with pytest.raises(WorkerError, match="last words"):
        ask("die")
    second = ask("getpid")
    with pytest.raises(WorkerError, match="did not finish"):
        ask("sleep", 60, seconds=0.1)
    assert len({first, second, ask("getpid")}) == 3


def test_a_daemon_of_a_script_can_use_outside_code(tmp_path):
    (script := tmp_path / "script.py").write_text(
        textwrap.dedent("""
        import multiprocessing
        from irlab import gallery
        def work(_=None):
            return "hsum" in str(gallery.vector_operand().build().lowering)
        if __name__ == "__main__":
            with multiprocessing.get_context("spawn").Pool(1) as daemons:
                print(daemons.map(work, [0]), work())
        """)
    )
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=120)
    assert done.stdout.strip() == "[True] True", done.stderr
