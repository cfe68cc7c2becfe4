"""The time course on simulated studies of each shape."""

import mne
import numpy as np
import pytest

import mindcine
from mindcine.data.cleaning import choose_window
from mindcine.report.when_where import Split, over_time


def course_of(volts, table, folds="all", **settings):
    epochs = mne.EpochsArray(
        1e-5 * volts, mne.create_info(volts.shape[1], 40, "eeg"), tmin=-0.2, verbose="error"
    )
    trials = mindcine.load(epochs, table=table, resample=None, highpass=None, **settings)
    splits, settings = [Split(fold.train, fold.test) for fold in trials.folds(folds)], trials.resolve()
    return over_time(splits, choose_window(splits[0].training, settings), settings)


def test_each_subject_has_a_course_and_a_pattern_of_their_own():
    rng, subject = np.random.default_rng(0), np.arange(240) // 120
    volts, label = rng.normal(size=(240, 3, 32)), rng.integers(0, 2, 240)
    volts[(subject == 0) & (label == 0), 0, 12] += 4
    volts[(subject == 1) & (label == 1), 2, 20] += 4
    found = course_of(volts, {"label": label, "subject": subject, "group": np.arange(240) % 120 // 40})
    assert [found.times[course.above].tolist() for course in found.subjects.values()] == [[0.1], [0.3]]
    assert found.patterns[0, :, 12].argmax() == 0 and found.patterns[1, :, 20].argmin() == 2
    assert found.trials == 240


@pytest.mark.slow
@pytest.mark.parametrize("block", [1, 6])
def test_drift_alone_leaves_the_band_in_about_one_study_of_a_hundred(block):
    rng, alarms = np.random.default_rng(block), 0
    for _ in range(200):
        volts = rng.normal(size=(144, 8, 32)) + 0.3 * rng.normal(size=(144, 8, 1)).cumsum(0)
        label = np.concatenate([rng.permutation(48 // block) % 2 for _ in range(3)]).repeat(block)
        alarms += course_of(volts, {"label": label, "group": np.arange(144) // 48}).mean.above.any()
    print(f"{alarms} of 200")
    assert alarms <= 6  # A true rate of 1% gives more in 1 test of 230.
