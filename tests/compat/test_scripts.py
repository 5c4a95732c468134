"""Scripts in the styles of TVM's tutorials, run as users do. Each checks its own answers."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.tools import need, need_cc

SCRIPTS = sorted(Path(__file__).with_name("scripts").glob("*.py"))
TOOLS = {
    "tensorize": lambda: need(*(f"clang-{major}" for major in range(22, 13, -1)), "clang"),
    "libraries": need_cc,
    "older_spellings": need_cc,
}


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: path.stem)
def test_a_classic_script_runs_unchanged(script, tmp_path):
    if script.stem in TOOLS:
        TOOLS[script.stem]()
    assert "irlab" not in script.read_text()
    command = [sys.executable, "-m", "irlab", "run", script]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout) == (0, "done\n"), done.stderr


def test_nothing_is_called_tvm_until_it_is_installed():
    program = """
import sys, irlab
from irlab import te
natives = [te.Tensor, te.Axis, te.Expr, te.Stage, te.Schedule, te]
before = [dict(vars(native)) for native in natives]
layer = irlab.compat.tvm
assert "tvm" not in sys.modules and "topi" not in sys.modules
layer.install()
layer.install()
import tvm.te.schedule, tvm.contrib.utils, topi.nn
assert tvm is layer and tvm.topi is topi and tvm.te.__name__ == "irlab.compat.tvm.te"
assert before == [dict(vars(native)) for native in natives]
"""
    subprocess.run([sys.executable, "-c", program], check=True)
