"""What a reconstruction must not depend on, and what a study need not have."""

import json

import mne
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import mindcine


@pytest.fixture(scope="module")
def quick(quick):
    """No judge looks at the videos here, since these tests compare them exactly."""
    return quick | dict(frame_classifier="", clip_judge="")


@pytest.fixture(scope="module")
def reference(original_study, quick, tmp_path_factory):
    out = tmp_path_factory.mktemp("reference") / "run"
    mindcine.run(original_study, out, **quick)
    return out


def rerun(study, quick):
    scores = mindcine.run(study, study.parent / "run", **quick)
    return np.load(study.parent / "run/reconstructions.npy"), scores


@pytest.mark.parametrize(
    "cells",
    [dict(label="", caption="", stimulus=""), dict(label="cat", caption="a lie", stimulus="block1.mp4")],
    ids=["deleted", "changed"],
)
def test_the_test_rows_labels_captions_and_stimuli_play_no_part(cells, study, quick, reference):
    table = pd.read_csv(study)
    table.loc[table.split == "test", list(cells)] = list(cells.values())
    table.to_csv(study, index=False)
    frames, scores = rerun(study, quick)
    assert np.array_equal(frames, np.load(reference / "reconstructions.npy"))
    assert scores.decoded is (False if cells["stimulus"] else None)


def rewrite(path, change):
    raw = mne.io.read_raw(path, preload=True, verbose="error")
    change(raw).save(path, overwrite=True, verbose="error")


def test_the_test_recording_does_not_touch_the_model(study, quick, reference):
    rewrite(study.with_name("simulated5_raw.fif"), lambda raw: raw.apply_function(lambda x: 40 * x[::-1]))
    mindcine.MindCine(**quick).fit(mindcine.load(study).train).save(study.parent / "model")
    weights = "model/weights.safetensors"
    assert (study.parent / weights).read_bytes() == (reference / weights).read_bytes()


def test_the_order_and_case_of_channels_change_nothing(study, quick, reference):
    for block in (1, 5):
        rewrite(
            study.with_name(f"simulated{block}_raw.fif"),
            lambda raw: raw.reorder_channels(raw.ch_names[::-1]).rename_channels(str.upper),
        )
    trials = mindcine.load(study)
    videos = mindcine.MindCine(**quick).fit(trials.train).reconstruct(trials.test)
    assert np.array_equal(videos.frames, np.load(reference / "reconstructions.npy"))


def test_a_recording_at_another_rate_is_converted(study, reference):
    rewrite(study.with_name("simulated5_raw.fif"), lambda raw: raw.resample(500))
    videos = mindcine.load_model(reference).reconstruct(mindcine.load(study).test)
    assert np.abs(videos.frames - np.load(reference / "reconstructions.npy").astype(int)).mean() < 1


def test_scoring_the_training_trials_gives_no_verdict(original_study, reference):
    trials = mindcine.load(original_study).train
    scores = mindcine.evaluate(mindcine.load_model(reference).reconstruct(trials), trials)
    assert scores.decoded is None
    assert "fitted on 72" in scores.verdict.text


def test_a_study_needs_no_captions_labels_groups_or_split(study, quick):
    pd.read_csv(study).drop(columns=["label", "caption", "group", "split"]).to_csv(study, index=False)
    frames, scores = rerun(study, quick)
    assert len(frames) == 18
    assert "label_accuracy" in scores.left_out
    frozen = json.loads((study.parent / "run/model/model.json").read_text())["frozen_models"]
    assert set(frozen) == {"image", "features", "patches"}


@pytest.mark.parametrize(
    "settings",
    [dict(decoder="ridge"), dict(encoder="mlp", epochs=30), dict(patience=None, epochs=30)],
    ids=str,
)
def test_ready_trials_of_another_shape_are_decoded(settings, tmp_path, quick):
    """Simulated: three channels, 0.7 s at 90 Hz, two subjects, and pictures of two sizes."""
    rng, kinds = np.random.default_rng(0), np.arange(120) % 2
    wave = np.sin(2 * np.pi * 10 * np.arange(63) / 90)
    np.save(tmp_path / "eeg.npy", 1e-5 * (rng.normal(size=(120, 3, 63)) + kinds[:, None, None] * wave))
    Image.linear_gradient("L").resize((31, 17)).save(tmp_path / "0.png")
    Image.radial_gradient("L").save(tmp_path / "1.png")
    rows = dict(
        recording="eeg.npy", index=range(120), duration=0.7, stimulus=[f"{kind}.png" for kind in kinds]
    )
    table = pd.DataFrame(rows).assign(
        label=kinds, subject=np.arange(120) // 60, group=np.arange(120) // 20 % 3
    )
    table.to_csv(tmp_path / "trials.tsv", sep="\t", index=False)

    common = {key: value for key, value in quick.items() if key != "epochs"} | dict(
        modality="eeg", size="9x7"
    )
    frames, scores = rerun(tmp_path / "trials.tsv", common | settings)
    assert frames.shape == (40, 2, 7, 9, 3)
    assert scores["label_accuracy"].value > 0.9
