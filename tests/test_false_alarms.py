"""With no signal, `decoded` must be true in about one study in a hundred."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest

import mindcine
from mindcine.core.videos import encode_mp4
from mindcine.data.simulation import SimulatedBrain

CLASSES, TRIALS, RATE = 6, 120, 50


def write_film(path):
    """A clip for every second: six blocks of 20 that each share a pattern, with slow change throughout."""
    rng = np.random.default_rng(0)
    patterns = rng.normal(size=(CLASSES, 8, 8, 3)).repeat(TRIALS // CLASSES, axis=0)
    change = rng.normal(size=patterns.shape).cumsum(0) / 6
    path.write_bytes(encode_mp4((128 + 30 * (patterns + change)).clip(0, 255).astype(np.uint8), fps=1))


def seconds_shown(design, rng):
    if design == "shuffled":
        return rng.permutation(TRIALS)
    if design == "continuous":
        return np.arange(TRIALS)
    return np.arange(TRIALS).reshape(12, -1)[rng.permutation(12)].ravel()


def write_null_study(folder, design, seed):
    """Three simulated runs of 1/f noise, alpha, blinks and drift, with no response."""
    brain, rng, runs = SimulatedBrain(1, seed, RATE), np.random.default_rng(seed), []
    for run in range(3):
        raw = brain.record([np.zeros((32, RATE))] * TRIALS, np.arange(TRIALS), snr=0)
        raw.pick(["Fp1", "Cz", "O1", "O2"]).save(folder / f"{run}_raw.fif", overwrite=True, verbose="error")
        shown = seconds_shown(design, rng)
        rows = pd.DataFrame(dict(recording=f"{run}_raw.fif", onset=range(TRIALS), stimulus_onset=shown))
        runs.append(rows if design == "continuous" else rows.assign(label=shown * CLASSES // TRIALS))
    pd.concat(runs).assign(duration=1, stimulus="film.mp4").to_csv(folder / "trials.csv", index=False)
    return folder / "trials.csv"


@pytest.mark.slow
def test_the_false_alarm_rate_is_one_percent(tmp_path):
    write_film(tmp_path / "film.mp4")
    verdicts = []
    for seed in range(600):
        design = ["shuffled", "blocked", "continuous"][seed % 3]
        trials = mindcine.load(write_null_study(tmp_path, design, seed))
        # With no high-pass filter, the drift reaches the decoder.
        settings = dict(decoder="ridge", generator="none", size="8x8", fps=1, highpass=None, resample=10)
        model = mindcine.MindCine("light", **settings).fit(trials.train)
        verdict = mindcine.evaluate(model.reconstruct(trials.test), trials.test).verdict
        verdicts.append(dict(design=design, decoded=verdict.decoded, p=verdict.p))

    table = pd.DataFrame(verdicts)
    print(
        table.groupby("design").agg(studies=("p", "count"), decoded=("decoded", "sum"), mean_p=("p", "mean"))
    )
    assert table.decoded.notna().all()
    assert binomtest(int(table.decoded.sum()), len(table), 0.01).pvalue > 0.01
    for _, studies in table.groupby("design"):
        assert binomtest(int(studies.decoded.sum()), len(studies), 0.01, "greater").pvalue > 0.01
