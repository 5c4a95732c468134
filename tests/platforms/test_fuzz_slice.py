"""A few of the fuzzer's cases in this process, which under emulation is the one set up for it."""

from tests.fuzz import harness
from tests.fuzz.runner import run_here

SEEDS = range(5000, 5040)


def test_random_schedules_are_right_or_refused(monkeypatch):
    monkeypatch.setattr(harness, "ROUND_TRIPS", 0.1)
    results = [run_here(seed, externs=False) for seed in SEEDS]
    for result in results:
        assert not result.failed, f"{result.kind}\n{result.detail}\n{result.script}"
    assert sum(result.kind == "ok" for result in results) > len(results) / 2
