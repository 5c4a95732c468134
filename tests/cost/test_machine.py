"""`irlab.machine`: what it finds, and how it is kept."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest

import irlab
from irlab.driver import machine as keeping


@pytest.fixture
def measurements(tmp_path, monkeypatch):
    """A process that has yet to ask, with an empty folder. The list grows with each measurement."""
    real, made = irlab.machine(), []
    monkeypatch.setenv("IRLAB_CACHE_DIR", str(tmp_path / "new"))
    monkeypatch.setattr(keeping, "_known", {})
    monkeypatch.setattr(keeping, "_measured", lambda *_: made.append(real) or real)
    return made


def test_the_figures_are_those_of_some_real_machine():
    machine = irlab.machine()
    assert list(machine.caches) == sorted(machine.caches) and machine.caches[0] >= 8 << 10
    assert len(machine.bandwidths) == len(machine.levels) == len(machine.caches) + 1
    assert list(machine.bandwidths) == sorted(machine.bandwidths, reverse=True)
    assert 0 < machine.flops < 1e13 and machine.is_measured
    assert "GFLOP/s" in repr(machine)


@pytest.mark.skipif(sys.platform != "linux", reason="lscpu and affinity are Linux's")
def test_caches_and_cores_are_what_the_system_says():
    listing = subprocess.check_output([shutil.which("lscpu"), "--caches", "--bytes", "--json"])
    rows = [x for x in json.loads(listing)["caches"] if x["type"] != "Instruction"]
    assert list(irlab.machine().caches) == [int(x["one-size"]) for x in rows]
    allowed = os.sched_getaffinity(0)
    assert irlab.machine().cores == len(allowed)
    try:
        os.sched_setaffinity(0, {min(allowed)})
        assert irlab.machine().cores == 1
    finally:
        os.sched_setaffinity(0, allowed)


def test_it_is_measured_once_and_then_read_from_disk(measurements):
    first = irlab.machine()
    keeping._known.clear()
    assert irlab.machine() == first and len(measurements) == 1
    irlab.machine(again=True)
    assert len(measurements) == 2


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[:40],
        lambda text: "[]",
        lambda text: text.replace('"clock"', '"tick"'),
        lambda text: json.dumps(json.loads(text) | {"flops": 0}),
        lambda text: json.dumps(json.loads(text) | {"bandwidths": [1]}),
    ],
)
def test_a_damaged_file_is_measured_again(measurements, tmp_path, damage):
    first = irlab.machine()
    (file,) = (tmp_path / "new").iterdir()
    file.write_text(damage(file.read_text()))
    keeping._known.clear()
    assert irlab.machine() == first and len(measurements) == 2


def test_a_folder_that_cannot_be_made_does_no_harm(measurements, tmp_path):
    (tmp_path / "new").write_text("a file")
    assert irlab.machine() == replace(measurements[0], cores=irlab.machine().cores)
