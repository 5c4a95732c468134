"""Jupyter's stop button, pressed on a real Jupyter kernel. On Windows it sends no signal."""

import time

import pytest
from jupyter_client.manager import start_new_kernel

PATIENCE = 200
ENDLESS = """
import irlab
from irlab import te

n = te.var("n", "int64")
k = te.reduce_axis((0, n), name="k")
B = te.compute((64,), lambda i: te.sum(te.sin((k + i).astype("float32")), axis=k), name="B")
s = te.create_schedule(B.op)
s[B].parallel(B.op.axis[0])
kernel = irlab.build(s, [n, B])
"""


@pytest.fixture(scope="module")
def jupyter():
    manager, client = start_new_kernel(startup_timeout=PATIENCE)
    assert client.execute_interactive(ENDLESS, timeout=PATIENCE)["content"]["status"] == "ok"
    yield manager, client
    client.stop_channels()
    manager.shutdown_kernel(now=True)


@pytest.mark.parametrize("cell", ["kernel(1 << 43)", "kernel.benchmark(1, budget=1e6)"])
def test_it_ends_a_kernel_and_the_next_cell_runs(jupyter, cell):
    manager, client = jupyter

    def press_once_it_runs(message):
        if message["msg_type"] == "stream":
            time.sleep(0.5)
            manager.interrupt_kernel()

    code = f"print('running', end='', flush=True); {cell}"
    options = {"timeout": PATIENCE, "stop_on_error": False}
    reply = client.execute_interactive(code, output_hook=press_once_it_runs, **options)
    assert reply["content"]["ename"] == "KeyboardInterrupt"
    reply = client.execute_interactive("assert kernel(1)[0] == 0", **options)
    assert reply["content"]["status"] == "ok"
