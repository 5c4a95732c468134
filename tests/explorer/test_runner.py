"""The thread on which the explorer's kernels run."""

import subprocess
import sys
import threading

from irlab.explorer.session.runner import Runner


def test_jobs_run_in_order_and_cancelling_drops_those_that_wait():
    runner, ran, begun, resume = Runner(), [], threading.Event(), threading.Event()
    runner.submit(lambda: (begun.set(), resume.wait(), ran.append("running")))
    runner.submit(lambda: ran.append("waiting"))
    assert begun.wait(60) and not runner.wait(0)
    runner.cancel()
    runner.submit(lambda: ran.append("later"))
    resume.set()
    assert runner.wait(60) and ran == ["running", "later"]


def test_python_exits_though_one_job_is_running_and_another_is_stuck():
    script = """
import threading, time
from irlab.explorer.session import runner
from irlab.runtime.cancellation import raise_if_cancelled
runner._EXIT_SECONDS, begun = 1, threading.Barrier(3)
def running():
    try:
        begun.wait()
        while True:
            time.sleep(0.01), raise_if_cancelled()
    finally:
        print("stopped", flush=True)
runner.Runner().submit(running)
stuck = runner.Runner()
stuck.submit(lambda: (begun.wait(), threading.Event().wait()))
stuck.submit(lambda: print("too late"))
begun.wait()
"""
    ran = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=90)
    assert (ran.returncode, ran.stdout, ran.stderr) == (0, "stopped\n", "")
