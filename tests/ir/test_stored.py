"""Listings that users have kept must go on running. The files are never written again."""

from pathlib import Path

import numpy as np
import pytest

import irlab


@pytest.mark.parametrize("stage", ["strides", "bounds", "tails", "storage"])
def test_a_listing_of_the_first_format_still_runs(stage):
    snapshot = irlab.parse(
        (Path(__file__).parent / "version_1" / f"{stage}.txt").read_text("utf-8")
    )
    a, at = (
        np.arange(39, dtype="float32").reshape(13, 3).T,
        np.arange(13, dtype="int32")[::-1].copy(),
    )
    assert snapshot.name == stage
    for run in (snapshot.run, irlab.build(snapshot)):
        np.testing.assert_array_equal(run(a, at), (a[:, at[1:]] * 2).sum(axis=1))
        with pytest.raises(irlab.BoundsError):
            run(a, at + 5)
