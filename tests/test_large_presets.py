"""`standard` and `paper` from end to end, on tiny stand-ins with random weights."""

import json
import logging
import shutil

import mne
import numpy as np
import pandas as pd
import pytest
import torch
from stand_ins import write_foundation_model, write_stand_ins

import mindcine
from mindcine.runs.reuse import reconstruct

ENCODERS = ["biot", "labram", "eegpt", "cbramod", "gram"]


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """The presets' own path, with every width and count cut down."""
    widths = dict(width=16, spatial_filters=4, mlp_widths="16, 16", predictor_widths="16, 16")
    counts = dict(epochs=2, sampling_steps=2, inversion_steps=2, generator_batch=18, size="24x16")
    return write_stand_ins(tmp_path_factory.mktemp("stand_ins")) | widths | counts


@pytest.mark.parametrize("encoder", ENCODERS)
@pytest.mark.parametrize("preset", ["standard", pytest.param("paper", marks=pytest.mark.slow)])
def test_each_encoder_runs_and_ignores_the_order_of_channels(preset, encoder, tiny, study, tmp_path):
    weights = tmp_path / "weights"
    weights.mkdir()
    settings = tiny | dict(
        preset=preset, encoder=encoder, encoder_model=write_foundation_model(encoder, weights)
    )
    scores = mindcine.run(study, tmp_path / "run", **settings)
    frames = np.load(tmp_path / "run/reconstructions.npy")
    assert frames.shape == (18, 6, 16, 24, 3)
    assert scores.checks["variety"] > 0

    shutil.rmtree(weights)  # A saved model holds its own encoder.
    path = study.with_name("simulated5_raw.fif")
    raw = mne.io.read_raw(path, preload=True, verbose="error")
    raw.reorder_channels(raw.ch_names[::-1]).save(path, overwrite=True, verbose="error")
    assert np.array_equal(reconstruct(tmp_path / "run", study, tmp_path / "again"), frames)


def test_the_command_captions_fine_tunes_and_gives_table_1_s_row(command, tiny, study, tmp_path):
    table = pd.read_csv(study).drop(columns="caption")
    table.groupby("group").head(6).to_csv(study, index=False)
    settings = tiny | dict(
        size="64x64", lora_rank=2, generator_steps=2, generator_batch=6, classifier_frames=2
    )
    result = command("run", study, "--out", tmp_path / "run", **settings)

    scores = json.loads((tmp_path / "run/metrics.json").read_text())["scores"]
    n_way = {f"{kind}_{ways}way_paper" for kind in ("frame", "video") for ways in (2, 40)}
    assert n_way | {"ssim", "psnr", "hue_paper"} <= set(scores)
    jobs = set(json.loads((tmp_path / "run/model/model.json").read_text())["frozen_models"])
    assert jobs == {"caption", "text", "image", "depth", "condition", "codec", "motion"}
    assert torch.accelerator.is_available() or "--preset light" in result.stderr

    moved = shutil.copytree(tiny["video_model"], tmp_path / "elsewhere")
    command("reconstruct", tmp_path / "run", study, "--out", tmp_path / "again", video_model=moved)
    assert np.array_equal(*(np.load(tmp_path / run / "reconstructions.npy") for run in ("run", "again")))


def test_an_ablation_changes_only_its_own_part(tiny, original_study):
    trials = mindcine.load(original_study)

    def fitted(**settings):
        model = mindcine.MindCine(**tiny | dict(patience=None) | settings).fit(trials.train)
        return model, model.predict(trials.test)

    model, whole = fitted()
    _, perceptual = fitted(modules="perceptual")
    _, semantic = fitted(modules="semantic")
    assert torch.equal(perceptual.latents, whole.latents) and torch.equal(semantic.condition, whole.condition)
    assert torch.allclose(perceptual.condition, model.generator.negative.cpu(), atol=1e-5)
    assert (semantic.latents == semantic.latents[0, 0]).all()

    for modalities in ["text", "image", "depth", "text, image", "text, depth", "image, depth"]:
        other, prediction = fitted(modalities=modalities)
        assert set(other.layout.embedding_sizes) == set(modalities.split(", "))
        assert torch.equal(prediction.latents, whole.latents)
        assert torch.equal(other.generator.negative, model.generator.negative)
        assert not torch.equal(prediction.condition, whole.condition)


def test_every_missing_model_is_named_before_any_work(tiny, study, tmp_path, monkeypatch):
    monkeypatch.setattr("mindcine.model.compute_targets", None)
    absent = dict(depth_model="./no/depth/here", motion_model="./no/motion/here")
    with pytest.raises(mindcine.InputError, match=r"no/depth/here, \./no/motion/here"):
        mindcine.run(study, tmp_path / "run", **tiny | absent)
    with pytest.raises(mindcine.InputError, match="does not describe a labram"):
        mindcine.run(study, tmp_path / "run", **tiny, encoder="labram", encoder_model=tiny["depth_model"])
    assert not (tmp_path / "run").exists()


def test_random_weights_are_used_only_on_request_and_called_random(tiny, study, tmp_path, caplog):
    weights = write_foundation_model("biot", tmp_path)
    with caplog.at_level(logging.WARNING):
        mindcine.run(study, tmp_path / "run", **tiny, encoder="biot", encoder_model=weights, pretrained=False)
    assert "random weights" in caplog.text
    assert "biot, from random weights" in (tmp_path / "run/report.html").read_text(encoding="utf-8")
