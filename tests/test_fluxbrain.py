import json
import subprocess
import sys

import nibabel
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from stand_ins import in_use, write_stand_ins

import mindcine
from mindcine.data.simulated_imagery import write_imagery
from mindcine.runs.reuse import reconstruct


@pytest.fixture(scope="module")
def imagery(invoke, tmp_path_factory):
    folder = tmp_path_factory.mktemp("imagery") / "study"
    invoke("simulate", "imagery", folder, runs=9)
    return folder


def test_seen_and_imagined_trials_are_scored_apart(imagery, invoke, quick, tmp_path):
    invoke("run", imagery, "--out", tmp_path / "run", extra_controls=True, **quick)
    metrics, table = (
        json.loads((tmp_path / "run/metrics.json").read_text()),
        pd.read_csv(tmp_path / "run/trials.csv"),
    )
    frames, imagined = np.load(tmp_path / "run/reconstructions.npy"), table.condition == "imagined"
    assert frames.shape == (96, 4, 16, 24, 3)
    assert table.pixel_r.isna().equals(imagined)
    right = table.label == table.predicted_label
    assert metrics["scores"]["label_accuracy"]["value"] == right[~imagined].mean()
    assert metrics["scores"]["imagined_label_accuracy"]["value"] == right[imagined].mean()
    assert {"seen trials only", "imagined trials only", "ridge", "noise for a signal"} <= set(
        metrics["baselines"]
    )
    report = (tmp_path / "run/report.html").read_text(encoding="utf-8")
    assert all(
        words in report
        for words in ("shows that category", "cue word", "Simulated fMRI", "Predicted embeddings")
    )

    blind = pd.read_csv(imagery / "trials.csv").drop(columns=["label", "caption", "stimulus"])
    blind.to_csv(imagery / "blind.csv", index=False)
    assert np.array_equal(reconstruct(tmp_path / "run", imagery / "blind.csv", tmp_path / "again"), frames)


def test_the_test_rows_play_no_part_in_fitting(imagery, quick):
    table = pd.read_csv(imagery / "trials.csv")
    table.loc[table.split == "test", ["label", "caption", "stimulus", "duration"]] = [
        "cat",
        "a lie",
        "clip01_00.mp4",
        8,
    ]
    table.to_csv(imagery / "changed.csv", index=False)
    studies = [mindcine.load(imagery / name) for name in ("trials.csv", "changed.csv")]
    videos = [mindcine.FluxBrain(**quick).fit(trials.train).reconstruct(trials.test) for trials in studies]
    assert np.array_equal(*videos)
    with pytest.raises(mindcine.InputError, match=r"Use mindcine\.FluxBrain"):
        mindcine.MindCine(**quick).fit(studies[0].train)


@pytest.mark.slow
def test_the_published_method_runs_on_stand_ins(imagery, tmp_path):
    small = dict(
        preset="paper",
        size="16x16",
        epochs=20,
        learning_rate=0.003,
        embedding=32,
        sampling_steps=2,
        inversion_steps=2,
        generator_batch=48,
    )
    scores = mindcine.run(imagery, tmp_path / "run", **in_use(imagery, write_stand_ins(tmp_path) | small))
    curves = mindcine.load_model(tmp_path / "run").curves
    assert set(curves) == {"video autoencoder", "fMRI to video", "imagery"}
    assert all(curve.training[-1] < curve.training[0] for curve in curves.values())
    assert scores["label_accuracy"].low > scores["label_accuracy"].null
    assert np.array_equal(
        reconstruct(tmp_path / "run", imagery, tmp_path / "again"),
        np.load(tmp_path / "run/reconstructions.npy"),
    )


def write_betas(folder, trials, voxels):
    """Simulated ready patterns, where a few hundred voxels tell four pictures apart."""
    rng, kinds = np.random.default_rng(0), np.arange(trials) % 4
    patterns = rng.standard_normal((trials, voxels), np.float32)
    patterns[:, :200] += 0.6 * rng.normal(size=(4, 200))[kinds]
    for kind in range(4):
        Image.fromarray(rng.integers(0, 256, (4, 4, 3), np.uint8)).save(folder / f"{kind}.png")
    rows = dict(index=range(trials), stimulus=[f"{kind}.png" for kind in kinds], label=kinds)
    return patterns, pd.DataFrame(rows).assign(group=np.arange(trials) * 5 // trials)


def test_nifti_betas_with_broken_voxels_and_another_mask(tmp_path):
    patterns, table = write_betas(tmp_path, 100, 400)
    patterns[:, 0], patterns[:, 1], patterns[7, 2] = np.nan, 3, np.inf
    nibabel.Nifti1Image(patterns.T.reshape(10, 10, 4, -1), np.eye(4)).to_filename(tmp_path / "betas.nii")
    for name, first in {"mask": 0, "shifted": 1}.items():
        inside = np.isin(np.arange(400), range(first, first + 300)).reshape(10, 10, 4)
        nibabel.Nifti1Image(inside.astype(np.uint8), np.eye(4)).to_filename(tmp_path / f"{name}.nii")
    table.assign(recording="betas.nii", subject="01").to_csv(tmp_path / "trials.csv", index=False)

    scores = mindcine.run(
        tmp_path, tmp_path / "run", mask="mask.nii", preset="light", size="24x16", epochs=8, generator="none"
    )
    assert np.load(tmp_path / "run/reconstructions.npy").shape == (20, 1, 16, 24, 3)
    assert scores["pixel_r"].value > 0.9 and scores["label_accuracy"].value > 0.9
    with pytest.raises(mindcine.InputError, match="fps = 3 would do nothing"):  # Though it is the preset's.
        mindcine.run(tmp_path, tmp_path / "faster", preset="light", fps=3)
    with pytest.raises(mindcine.InputError, match="another mask"):
        reconstruct(tmp_path / "run", tmp_path, tmp_path / "again", mask="shifted.nii")


@pytest.mark.slow
@pytest.mark.parametrize("strength", [0.4, 0])
def test_prototype_matching_on_simulated_runs(strength, tmp_path):
    """Five imagined trials a class to train on. The lead is small, so it takes ten test runs to see."""
    accuracies, test_runs = [], [f"run{run:02}" for run in range(6, 16)]
    for seed in range(8):
        table = write_imagery(tmp_path / str(seed), imagery=strength, runs=15, seed=seed)
        pd.read_csv(table).drop(columns="stimulus").to_csv(table, index=False)  # Classes need no pictures.
        trials = mindcine.load(table, test_groups=test_runs)
        test = trials.test[trials.test.table.condition == "imagined"]
        videos = mindcine.FluxBrain("light").fit(trials.train).reconstruct(test)
        labels = {"prototypes": videos.labels, **videos.imagery_baselines}
        accuracies.append({name: np.mean(test.table.label == guesses) for name, guesses in labels.items()})
    print(means := pd.DataFrame(accuracies).mean())
    if strength:
        assert means.idxmax() == "prototypes"
    else:
        assert means["prototypes"] == pytest.approx(1 / 6, abs=0.07)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="It reads the peak memory as Linux reports it")
def test_2200_trials_of_200_000_voxels_fit_in_8_gb(tmp_path):
    patterns, table = write_betas(tmp_path, 2300, 200_000)
    np.save(tmp_path / "patterns.npy", patterns)
    del patterns
    table.assign(recording="patterns.npy", group=table.index // 100).to_csv(
        tmp_path / "trials.csv", index=False
    )
    script = f"""
import mindcine
scores = mindcine.run({str(tmp_path)!r}, {str(tmp_path / "run")!r}, preset="light", modality="fmri", size="32x32")
print(scores["label_accuracy"].value, open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""
    accuracy, kilobytes = map(float, subprocess.check_output([sys.executable, "-c", script]).split())
    print(f"Peak memory {kilobytes * 1024 / 1e9:.1f} GB")
    assert accuracy > 0.95 and kilobytes * 1024 < 8e9
