import pytest

from irlab.explorer.session import measuring


@pytest.fixture(autouse=True)
def brief_timings(monkeypatch):
    """No test here judges a time."""
    monkeypatch.setattr(measuring, "_SETTLING_SECONDS", 0.003)
