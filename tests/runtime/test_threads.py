"""Parallel loops, calls from several threads, fork, Ctrl-C and cancelling."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from irlab import ir
from irlab.ir import build as b
from irlab.runtime.cancellation import Cancellation, Cancelled
from tests.codegen.llvm import handmade as hand

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs fork, signals and pthreads")
FOR_EVER = 1 << 60


def churn(outer=hand.parallel, inner=hand.loop, data_dependent=False):
    """y[i, j] is a long sum that cannot be folded. Called with (steps, y)."""
    rows = ir.Var("rows")
    steps, y = hand.buffer("steps", "int64"), hand.buffer("y", "int64", rows, 3)
    if not data_dependent:
        steps = ir.Var("steps")
    count = ir.Cast(hand.load(steps, 0), ir.INDEX) if data_dependent else steps

    def cell(at):
        def step(k):
            term = ir.Cast(ir.Binary("^", k, at), ir.INT64)
            yield hand.store(y, at, ir.Binary("+", hand.load(y, at), term))

        return [hand.store(y, at, b.const(0, ir.INT64)), hand.loop("k", count, step)]

    body = outer("i", rows, lambda i: [inner("j", 3, lambda j: cell(b.add(b.mul(i, 3), j)))])
    return hand.kernel([steps], [y], [body])


def is_right(run, rows=40, steps=1000, wrap=int):
    y = np.full((rows, 3), -1)
    run(wrap(steps), y)
    return np.array_equal(y.ravel(), (np.arange(rows * 3)[:, None] ^ np.arange(steps)).sum(1))


def passes(script, **environment):
    done = hand.run_python(
        f"from tests.runtime.test_threads import *\nif True:{script}", **environment
    )
    assert (done.returncode, done.stdout.strip()) == (0, "ok"), done.stderr


@pytest.mark.parametrize("inner", [hand.loop, hand.parallel])
def test_parallel_loops_of_any_length(inner):
    run = churn(inner=inner)
    assert all(is_right(run, rows, steps) for rows in (0, 1, 2, 37, 500) for steps in (0, 5, 9000))


def test_many_threads_share_one_kernel_and_the_pool():
    run = churn()
    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(lambda n: is_right(run, n % 50, 5000), range(200)))


def test_threads_can_compile_at_the_same_time():
    def double_of(n):
        (y,) = hand.mapped([lambda x: ir.Binary("*", x, b.const(n, x.type))], [np.int32([2])], 4)
        return y[0]

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(double_of, range(24))) == list(range(0, 48, 2))


@posix_only
def test_iterations_really_run_at_the_same_time_and_again_after_fork():
    passes(
        """
        import ctypes, os, time
        def meeting():
            barrier = threading.Barrier(3)
            meet = ctypes.CFUNCTYPE(ctypes.c_int32)(lambda: barrier.wait(60) + 1)
            y = hand.buffer("y", "int32", 3)
            arrival = ir.Extern("meet", (), ir.INT32)
            body = hand.parallel("i", 3, lambda i: [hand.store(y, i, arrival)])
            return sorted(hand.kernel([], [y], [body], externs={"meet": meet})()) == [1, 2, 3]
        assert meeting()
        time.sleep(0.2)  # the workers fall asleep
        assert meeting()

        # Fork while another thread has the pool.
        token = Cancellation()
        def occupy(run=churn()):
            with token, pytest.raises(Cancelled):
                run(FOR_EVER, np.empty((9, 3), "int64"))
        threading.Thread(target=occupy).start()
        time.sleep(0.2)
        child = os.fork()
        if child == 0:
            os._exit(0 if meeting() and is_right(churn()) else 1)
        token.cancel()
        assert os.waitpid(child, 0)[1] == 0
        print("ok")
        """,
        IRLAB_NUM_THREADS="3",
    )


@posix_only
def test_ctrl_c_ends_a_kernel_that_would_never_end_and_the_next_call_works():
    passes(
        """
        import os, signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        def interrupted(call, *args):
            threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
            with pytest.raises(KeyboardInterrupt):
                call(*args)
        y = np.empty((8, 3), "int64")
        for outer in (hand.loop, hand.parallel):
            for wrap in (int, np.array):
                run = churn(outer, data_dependent=wrap is np.array)
                interrupted(run, wrap(FOR_EVER), y)
                interrupted(run, wrap(FOR_EVER), memoryview(y))
                assert is_right(run, 8, 200_000, wrap)
        interrupted(lambda: run.benchmark(np.array(10), y, budget=1e6))
        interrupted(threading.Event().wait)  # Python has its handler back
        print("ok")
        """
    )


@posix_only
def test_a_handler_that_raises_nothing_lets_the_kernel_finish():
    passes(
        """
        import ctypes, os, signal
        heard, calls = [], []
        signal.signal(signal.SIGINT, lambda *_: heard.append(True))
        @ctypes.CFUNCTYPE(ctypes.c_int32)
        def one():
            calls.append(True)
            if len(calls) == 5:
                signal.raise_signal(signal.SIGINT)
            return 1
        y = hand.buffer("y", "int32", 20)
        body = hand.loop("i", 20, lambda i: [hand.store(y, i, ir.Extern("one", (), ir.INT32))])
        out = np.zeros(20, "int32")
        hand.kernel([], [y], [body], externs={"one": one})(out)
        assert out.all() and heard == [True]
        print("ok")
        """
    )


def test_python_can_exit_while_a_daemon_thread_is_in_a_kernel():
    passes(
        """
        import time
        args = FOR_EVER, np.empty((9, 3), "int64")
        threading.Thread(target=churn(), args=args, daemon=True).start()
        time.sleep(0.2)
        print("ok")
        """
    )


@pytest.mark.parametrize("delay", [None, 0.05])
@pytest.mark.parametrize("use", ["call", "benchmark"])
def test_another_thread_can_cancel(use, delay):
    run, token, y = churn(), Cancellation(), np.empty((8, 3), "int64")

    def work():
        with token, pytest.raises(Cancelled):
            run(FOR_EVER, y) if use == "call" else run.benchmark(1, y, budget=1e6)
        return is_right(run, 8, 200_000)

    token.cancel() if delay is None else threading.Timer(delay, token.cancel).start()
    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(work).result(60)


@pytest.mark.parametrize("delay", [None, 0.05])
def test_an_outer_cancellation_stops_a_kernel_inside_an_inner_one(delay):
    run, outer, inner, y = churn(), Cancellation(), Cancellation(), np.empty((8, 3), "int64")

    def work():
        with outer, inner, pytest.raises(Cancelled):
            run(FOR_EVER, y)
        with inner:
            return is_right(run, 8, 200_000)

    outer.cancel() if delay is None else threading.Timer(delay, outer.cancel).start()
    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(work).result(60)


@posix_only
def test_ctrl_c_waits_for_llvm_to_finish():
    script = """if True:
        import signal
        from irlab.codegen.llvm import machine

        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            with machine.uninterrupted():
                signal.raise_signal(signal.SIGINT)
                print("went on")
        except KeyboardInterrupt:
            print(signal.getsignal(signal.SIGINT) is signal.default_int_handler)
    """
    done = hand.run_python(script)
    assert done.stdout.splitlines() == ["went on", "True"], done.stderr


@posix_only
def test_builds_survive_ctrl_c_at_any_moment():
    script = """if True:
        import gc, random, signal
        from concurrent.futures import ThreadPoolExecutor
        from tests.runtime.test_executable import np, plus

        def interrupted_build(amount):
            try:
                signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-4, 8e-3))
                plus(amount)
                signal.setitimer(signal.ITIMER_REAL, 0)
            except KeyboardInterrupt as error:
                kept = error  # a cycle, which leaves LLVM's objects to the garbage collector

        plus(0)
        random.seed(0)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.signal(signal.SIGALRM, lambda *_: signal.raise_signal(signal.SIGINT))
        for amount in range(1, 200):
            interrupted_build(amount)
        gc.collect()
        plus(200)
        print(ThreadPoolExecutor(1).submit(plus, 300).result(60)(np.int32([1]))[0])
    """
    done = hand.run_python(script)
    assert done.stdout.strip() == "301", done.stderr
