"""Every import is where the import linter sees it, and irlab works however it is entered."""

import ast
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

import irlab
from irlab import gallery

SOURCE = Path(irlab.__file__).parent


def hidden_imports(text):
    """Imports in a function or by name, and irlab's lazy modules that no import states."""
    tree = ast.parse(text)
    stated = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            stated |= {node.module, *(f"{node.module}.{alias.name}" for alias in node.names)}
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            inside = (x for x in ast.walk(node) if isinstance(x, ast.Import | ast.ImportFrom))
            yield from map(ast.unparse, inside)
        elif isinstance(node, ast.Call):
            called = ast.unparse(node.func)
            if called.endswith(("import_module", "__import__")):
                yield ast.unparse(node)
            elif called == "lazy.module":
                name = ast.literal_eval(node.args[0])
                if name.startswith("irlab") and name not in stated:
                    yield ast.unparse(node)


def test_no_import_is_hidden():
    files = set(SOURCE.rglob("*.py")) - {SOURCE / "lazy.py"}
    assert [(str(x), found) for x in files for found in hidden_imports(x.read_text("utf-8"))] == []


@pytest.mark.parametrize(
    "text",
    [
        "def f():\n if 1: import os",
        "importlib.import_module('irlab.ops')",
        "ops = lazy.module('irlab.ops')",
    ],
)
def test_a_hidden_import_is_noticed(text):
    assert len(list(hidden_imports(text))) == 1


def run(script, given=b""):
    done = subprocess.run([sys.executable, "-c", script], input=given, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode().split()


def test_importing_irlab_loads_only_what_a_first_kernel_needs():
    loaded = run("import irlab, sys; print(*sys.modules)")
    later = ["checking", "compat", "explorer", "export", "ops", "render", "backends.spirv"]
    assert "irlab.driver.kernel" in loaded
    assert {"llvmlite", *(f"irlab.{name}" for name in later)}.isdisjoint(loaded)


def test_what_upper_layers_supply_works_in_a_process_that_only_unpickles(tmp_path):
    script = f"""if True:
        import pickle, sys
        kernel = pickle.load(sys.stdin.buffer)
        tensor = kernel.lowering.args[0]
        files = kernel.export({str(tmp_path)!r})
        print((tensor + 1).ndim, *kernel._repr_mimebundle_(), bool(files))
    """
    pickled = pickle.dumps(gallery.add_one().build())
    assert run(script, pickled) == ["1", "text/plain", "text/html", "True"]
