"""What an export holds, and how it treats the folder."""

import contextlib
import errno
import hashlib
import json
import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import irlab
from irlab import gallery, te
from irlab.export import export_files

VERSION_1 = Path(__file__).with_name("version_1")


def small(name="main"):
    A = te.placeholder((8,), name="A")
    B = te.compute((8,), lambda i: A[i] * 2, name="B")
    return irlab.build(te.create_schedule(B.op), [A, B], name=name)


def contents(folder):
    return {path.name: path.is_file() and path.read_bytes() for path in folder.iterdir()}


def test_the_files_and_their_manifest(tmp_path):
    kernel = gallery.partial_sums().build()
    paths = kernel.export(tmp_path / "new" / "folder")
    files = contents(paths[0].parent)
    assert sorted(path.name for path in paths) == sorted(files)

    stages = [f"{n:02}_{stage}.ir" for n, stage in enumerate(kernel.lowering.snapshots, 1)]
    code = ["ll", "s", "o", "h", "mlir", "linalg.mlir", "transform.mlir"]
    assert {*stages, *(f"main.{x}" for x in code), "schedule.py", "report.html"} < files.keys()
    drawn = [{Path(x).stem for x in files if x.endswith(suffix)} for suffix in (".dot", ".svg")]
    assert drawn[0] == drawn[1] != set()
    assert files[stages[-1]].decode().strip() == str(kernel.lowering).strip()

    manifest = json.loads(files.pop("manifest.json"))
    assert manifest["format_version"] == 1
    assert manifest["schedule"]["complete"]
    assert manifest["c_function"]["symbol"] == "irlab_main"
    assert [(x["name"], x["role"], x["shape"]) for x in manifest["arguments"]] == [
        ("A", "input", ["n", "m"]),
        ("B", "output", ["n"]),
    ]
    hashes = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    assert {name: entry["sha256"] for name, entry in manifest["files"].items()} == hashes


def test_every_process_writes_the_same_bytes(tmp_path):
    program = """
import sys
from irlab import gallery
if sys.argv[1] == "2":  # what a process did before must not show
    gallery.softmax().build()
for make in (gallery.vector_operand, gallery.sparse_images, gallery.partial_sums, gallery.blur):
    make().build().export(f"{sys.argv[1]}/{make.__name__}")
"""
    for seed in "12":
        environment = {**os.environ, "PYTHONHASHSEED": seed}
        subprocess.run([sys.executable, "-c", program, seed], cwd=tmp_path, env=environment)
    first, second = (
        {path.relative_to(top): path.read_bytes() for path in top.glob("*/*")}
        for top in (tmp_path / "1", tmp_path / "2")
    )
    assert len(first) > 4 * 20
    assert [name for name in first | second if first.get(name) != second.get(name)] == []


def test_an_earlier_export_goes_and_other_files_stay(tmp_path):
    small("old").export(tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    (tmp_path / "old.h").write_text("edited")
    (tmp_path / "old.s").unlink()
    kernel = small("new")
    kernel.export(tmp_path)
    assert contents(tmp_path) == {**export_files(kernel), "notes.txt": b"mine", "old.h": b"edited"}


@pytest.mark.parametrize("exported_before", [False, True])
@pytest.mark.parametrize("name", ["schedule.py", "manifest.json", "main.h"])
def test_a_users_file_is_never_overwritten(tmp_path, name, exported_before):
    if exported_before:
        small().export(tmp_path)
    (tmp_path / name).write_text("[1, 2]")
    before = contents(tmp_path)
    with pytest.raises(irlab.Error, match=f"would overwrite .*{name}"):
        small().export(tmp_path)
    assert contents(tmp_path) == before


def test_a_manifest_cannot_point_outside_its_folder(tmp_path):
    outside = tmp_path / "outside.txt"
    outside.write_text("mine")
    manifest_path = small().export(tmp_path / "out")[-1]
    manifest = json.loads(manifest_path.read_text())
    entry = {"sha256": hashlib.sha256(b"mine").hexdigest()}
    manifest["files"] |= {"../outside.txt": entry, str(outside): entry, "link": entry}
    manifest_path.write_text(json.dumps(manifest))
    with contextlib.suppress(OSError):
        (tmp_path / "out" / "link").symlink_to(outside)
    if not (tmp_path / "out" / "link").exists():
        pytest.skip("this user may not make symbolic links, as most on Windows may not")
    small().export(tmp_path / "out")
    assert (tmp_path / "out" / "link").read_text() == "mine"


@pytest.mark.parametrize("name", ["../../escape", "/etc/passwd", "a b\n", "x" * 1000, ".", "漢"])
def test_a_name_is_never_a_path(tmp_path, name):
    paths = small(name).export(tmp_path / "a" / "b")
    assert {path for path in tmp_path.rglob("*") if path.is_file()} == set(paths)
    assert {path.parent for path in paths} == {tmp_path / "a" / "b"}
    assert json.loads(paths[-1].read_text())["name"] == name


def failing(function, at, error):
    calls = iter(range(10**6))

    def fail(*args):
        if next(calls) == at:
            raise error
        return function(*args)

    return fail


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "Disk full"), KeyboardInterrupt()])
@pytest.mark.parametrize(("owner", "action"), [(Path, "write_bytes"), (os, "replace")])
def test_a_failed_export_changes_nothing(tmp_path, owner, action, error):
    small("old").export(tmp_path)
    before, kernel = contents(tmp_path), small("new")
    last = len(before) - 1 + len(before) * (action == "replace")
    for folder, at in [(tmp_path, 3), (tmp_path, last), (tmp_path / "x" / "y", 3)]:
        with (
            mock.patch.object(owner, action, failing(getattr(owner, action), at, error)),
            pytest.raises(irlab.Error if isinstance(error, OSError) else KeyboardInterrupt),
        ):
            kernel.export(folder)
        assert contents(tmp_path) == before


def test_what_is_no_folder_is_refused(tmp_path):
    (tmp_path / "file").write_text("mine")
    for folder in (tmp_path / "file", tmp_path / "file" / "below", None, "", "a\0"):
        with pytest.raises(irlab.Error, match="folder"):
            small().export(folder)
    assert contents(tmp_path) == {"file": b"mine"}


def test_a_later_format_is_left_alone(tmp_path):
    (tmp_path / "manifest.json").write_text('{"format": "irlab-export", "format_version": 2}')
    with pytest.raises(irlab.Error, match="later release"):
        small().export(tmp_path)


def test_a_version_1_export_still_loads(tmp_path):
    """The files in version_1/ stand for what users have stored. Never regenerate them."""
    shutil.copy(VERSION_1 / "manifest.json", tmp_path)
    shutil.copy(VERSION_1 / "schedule.py.txt", tmp_path / "schedule.py")  # .txt: never reformatted
    made = runpy.run_path(str(tmp_path / "schedule.py"))
    options = {"binds": made["binds"], "externs": made["externs"], **made["build_options"]}
    kernel = irlab.build(made["s"], made["args"], **options)
    a = np.random.default_rng(0).integers(-9, 9, (5, 32)).astype("float32")
    totals, places = kernel(a, 2.0)
    np.testing.assert_array_equal(totals, (a * 2).sum(axis=1))
    np.testing.assert_array_equal(places, a.argmax(axis=1))

    small().export(tmp_path)
    assert contents(tmp_path) == export_files(small())
