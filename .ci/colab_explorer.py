"""Click through the explorer on ipywidgets 7. `.ci/colab` runs this among Colab's versions.

Colab's own page cannot be had outside Colab. The classic Notebook, which it also pins, stands in.
"""

import re
import shutil
import sys
from pathlib import Path

from playwright.sync_api import expect

sys.path.append(str(Path(__file__).parents[1]))
from tests.browser.lab import click, running_lab, settle

AS_IN_COLAB = """
import threading, ipykernel.comm, ipywidgets, IPython, numba
assert ipywidgets.__version__[:2] == IPython.__version__[:2] == "7."
assert numba.njit(lambda x: x + 1)(1) == 2

# Colab delivers no message from a background thread.
send = ipykernel.comm.Comm.send
def send_from_the_main_thread(*args, **options):
    if threading.current_thread() is threading.main_thread():
        send(*args, **options)
ipykernel.comm.Comm.send = send_from_the_main_thread
"""
SWEEP = """
def make(factor):
    s = te.create_schedule(B.op)
    s[B].vectorize(s[B].split(B.op.axis[0], factor=factor)[1])
    return s, [A, B]
irlab.sweep(make, {"factor": [4, 16]})
"""
README = (Path(__file__).parents[1] / "README.md").read_text("utf-8")
EXAMPLE = re.search(r"```python\n(.*?)irlab\.explore", README, re.DOTALL)[1]


def expect_correct(widget):
    settle(widget)
    expect(widget.get_by_role("status")).to_contain_text(re.compile(r"Correct.*\d [nµm]?s"))


with running_lab(shutil.which("chromium"), application="notebook") as lab:
    lab.write("colab.ipynb", AS_IN_COLAB, EXAMPLE + "irlab.explore(s, [A, B])")
    page = lab.browser.new_page(viewport={"width": 1280, "height": 1400})
    page.goto(f"{lab.url}/notebooks/colab.ipynb?token={lab.token}")
    page.wait_for_function("() => window.Jupyter?.notebook?.kernel?.widget_manager")
    page.wait_for_function("() => Jupyter.notebook.kernel.info_reply.status === 'ok'")
    page.evaluate("() => Jupyter.notebook.execute_all_cells()")
    widget, errors = page.locator(".irlab.live"), page.locator(".output_error, .output_stderr")
    expect(widget.or_(errors).first).to_be_visible()
    assert not errors.count(), errors.all_inner_texts()
    listing = widget.get_by_role("tabpanel").locator(".listing").first
    expect(listing).to_contain_text("ramp(")
    expect_correct(widget)

    widget.get_by_role("checkbox", name="vectorize").uncheck()
    expect(listing).not_to_contain_text("ramp(")
    expect_correct(widget)
    click(widget, "Undo", "guards")
    expect(widget.locator(".cell.dead")).to_have_text([str(n) for n in range(49, 56)])
    click(widget, "Edit the IR")
    box = widget.get_by_role("textbox")
    box.fill(box.input_value().replace("2.0", "3.0"))
    box.press("Control+Enter")
    expect(widget.get_by_role("status")).to_contain_text("Wrong")
    click(widget, "Undo", "Assembly")
    expect(widget.locator(".hot-loop")).to_contain_text("vector")
    click(widget, "Graphs")
    expect(widget.locator(".graph .node")).to_have_count(2)
    expect_correct(widget)

    page.evaluate(
        "code => { const cell = Jupyter.notebook.insert_cell_at_bottom('code');"
        " cell.set_text(code); cell.execute() }",
        SWEEP,
    )
    expect(page.get_by_text("Click a point to open it")).to_be_visible()
    page.get_by_role("button", name="factor=16:").click()
    expect(page.get_by_role("checkbox", name="factor=16)")).to_be_checked()
    expect_correct(widget.last)
    assert not errors.count(), errors.all_inner_texts()
    if sys.argv[1:]:
        page.screenshot(path=sys.argv[1])
print("The explorer works among Colab's versions.")
