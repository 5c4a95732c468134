"""Parallel loops, calls from several threads, small stacks, fork and cancelling."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from irlab import ir
from irlab.ir import build as b
from irlab.runtime.cancellation import Cancellation, Cancelled
from tests.backends.cpu import handmade as hand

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


MEETING = """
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
"""


def test_iterations_really_run_at_the_same_time():
    passes(MEETING + '        print("ok")', IRLAB_NUM_THREADS="3")


def test_a_child_of_fork_starts_a_pool_of_its_own():
    passes(
        MEETING
        + """
        if not hasattr(os, "fork"):
            raise SystemExit(print("ok"))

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


def test_the_smallest_stack_is_enough_to_compile_call_export_and_explore(tmp_path):
    passes(
        f"""
        import irlab, irlab.explorer, irlab.export
        from irlab import te
        A = X = te.placeholder((te.var("n"), 3000), name="A")
        stages = [X := te.compute(A.shape, lambda i, j, X=X: X[i, 2999 - j] + 1) for _ in range(8)]
        s = te.create_schedule(X)
        for T in stages[:-1]:
            s[T].compute_at(s[X], X.op.axis[0])
        s[X].vectorize(s[X].split(X.op.axis[1], factor=8)[1])
        kernel, a = irlab.build(s, [A, X]), np.ones((3000, 4), "float32").T
        kernel.export({str(tmp_path)!r})  # so that every import is over
        for size in (32 << 10, 64 << 10, 128 << 10, 256 << 10):  # some systems have a higher least
            try:
                threading.stack_size(size)
                break
            except ValueError:
                pass
        with ThreadPoolExecutor(1) as thread:
            for array in (a.copy(), a):  # the second call has to compile the general version
                assert (thread.submit(kernel, array).result() == 9).all()
            assert thread.submit(kernel.export, {str(tmp_path)!r}).result()
        assert irlab.explore(s, [A, X], sizes=dict(n=1)).result.ok
        assert threading.stack_size() == size
        print("ok")
        """
    )
