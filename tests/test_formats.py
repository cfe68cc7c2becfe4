"""Models that an earlier version saved must open whole, and give the videos that they gave then."""

from pathlib import Path

import numpy as np
import pytest

import mindcine
from mindcine.runs.reuse import reconstruct

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.mark.parametrize("kept", ["format1/eeg", "format1/fmri", "format2/eeg", "format2/patterns"])
def test_a_saved_model_gives_the_videos_that_it_gave(kept, tmp_path):
    """Each is a tiny model of simulated data. Those of format 1 have two subjects, and imagery."""
    folder = FIXTURES / kept
    videos = reconstruct(folder / "model", folder / "trials.csv", tmp_path / "again")
    expected = np.load(folder / "expected.npy").astype(int)
    assert np.abs(videos.frames - expected).max() <= 2 < np.abs(expected - expected[::-1]).mean()
    assert mindcine.load_model(folder).classes == ["a", "b"]
