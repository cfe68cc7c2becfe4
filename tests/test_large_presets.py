"""`standard` and `paper` from end to end, on tiny stand-ins with random weights."""

import itertools
import json
import logging
import shutil
import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

import diffusers
import gpu_benchmark
import mne
import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from stand_ins import in_use, write_foundation_model, write_vae
from torch.nn.functional import normalize

import mindcine
from mindcine.core import training
from mindcine.core.tensors import seeded
from mindcine.data.examples import write_scenes
from mindcine.generate.generator import Generator
from mindcine.models.backbones import BACKBONES
from mindcine.models.foundation import FoundationEncoder
from mindcine.parts import GENERATORS
from mindcine.runs.reuse import reconstruct
from mindcine.targets.frozen import find_model


@pytest.fixture(scope="module")
def tiny(stand_ins):
    """The presets' own path, with every width and count cut down."""
    return stand_ins | dict(inversion_steps=2, generator_batch=6, strength=0.8, guidance=7.5, samples=1)


@pytest.fixture
def study(small_study, tmp_path):
    return shutil.copytree(small_study.parent, tmp_path / "study") / "trials.csv"


def fitted(study, settings):
    return mindcine.MindCine(**in_use(study, settings)).fit(mindcine.load(study).train)


ENCODER_ALONE = dict(modules="semantic", linear_path=False, patience=None)


@pytest.mark.parametrize("encoder", BACKBONES)
def test_each_encoder_tells_trials_apart_and_ignores_the_order_of_channels(encoder, tiny, study, tmp_path):
    (weights := tmp_path / "weights").mkdir()
    own = dict(encoder=encoder, encoder_model=write_foundation_model(encoder, weights))
    model, test = fitted(study, tiny | ENCODER_ALONE | own), mindcine.load(study).test
    condition = model.predict(test).condition
    assert len(condition.unique(dim=0)) == len(test) and model.layout.window.bandwidth > 40
    with patch.object(
        FoundationEncoder,
        "converted",
        lambda self, signals, real=FoundationEncoder.converted: 0 * real(self, signals),
    ):
        assert len(model.predict(test).condition.unique(dim=0)) == 1

    model.save(tmp_path / "model")
    shutil.rmtree(weights)  # A saved model holds its own encoder.
    path = study.with_name(test.table.recording.iloc[0])
    raw = mne.io.read_raw(path, preload=True, verbose="error")
    raw.reorder_channels(raw.ch_names[::-1]).save(path, overwrite=True, verbose="error")
    again = mindcine.load_model(tmp_path / "model").predict(mindcine.load(study).test)
    assert torch.equal(again.condition, condition)


def test_a_new_decoder_can_have_a_foundation_model(tiny, small_study, tmp_path):
    trials, weights = mindcine.load(small_study), Path(write_foundation_model("labram", tmp_path))
    first = fitted(small_study, tiny | ENCODER_ALONE)
    model = first.with_new_decoder(trials.train, encoder="labram", encoder_model=weights)
    assert model.layout.encoder_shape["num_layers"] == 1 and model.frozen["encoder"]["name"] == str(weights)
    assert "encoder" not in first.frozen | model.with_new_decoder(trials.train, decoder="ridge").frozen
    model.save(tmp_path / "model")
    again = mindcine.load_model(tmp_path / "model").predict(trials.test)
    assert torch.equal(again.condition, model.predict(trials.test).condition)


@pytest.mark.parametrize(
    ("preset", "encoder"),
    [
        ("paper", "mlp"),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in itertools.product(["standard", "paper"], BACKBONES)
        ),
    ],
)
def test_a_run_s_videos_vary_through_the_encoder_alone(preset, encoder, tiny, study, tmp_path):
    weights = write_foundation_model(encoder, tmp_path) if encoder in BACKBONES else None
    settings = (
        tiny | ENCODER_ALONE | dict(preset=preset, encoder=encoder, encoder_model=weights, learning_rate=0.05)
    )
    scores = mindcine.run(study, tmp_path / "run", **in_use(study, settings))
    frames = np.load(tmp_path / "run/reconstructions.npy")
    assert frames.shape == (6, 6, 16, 24, 3) and scores.checks["variety"] > 0
    assert np.array_equal(reconstruct(tmp_path / "run", study, tmp_path / "again"), frames)


def test_the_command_captions_fine_tunes_and_gives_table_1_s_row(invoke, tiny, study, tmp_path):
    pd.read_csv(study).drop(columns="caption").to_csv(study, index=False)
    settings = tiny | dict(
        size="64x64", fps=1, motion_frames=3, lora_rank=2, generator_steps=2, classifier_frames=2
    )
    result = invoke("run", study, "--out", tmp_path / "run", **in_use(study, settings))

    scores = json.loads((tmp_path / "run/metrics.json").read_text())["scores"]
    n_way = {f"{kind}_{ways}way_paper" for kind in ("frame", "video") for ways in (2, 40)}
    assert n_way | {"ssim", "psnr", "hue_paper"} <= set(scores)
    jobs = set(json.loads((tmp_path / "run/model/model.json").read_text())["frozen_models"])
    assert jobs >= {"caption", "text", "image", "depth", "condition", "codec", "motion"}
    assert torch.accelerator.is_available() or "--preset light" in result.stderr

    moved = shutil.copytree(tiny["video_model"], tmp_path / "elsewhere")
    invoke("reconstruct", tmp_path / "run", study, "--out", tmp_path / "again", video_model=moved)
    assert np.array_equal(*(np.load(tmp_path / run / "reconstructions.npy") for run in ("run", "again")))


@pytest.mark.slow
def test_standard_chooses_how_to_sample_on_held_out_clips(stand_ins, original_study):
    small = dict(fps=1, motion_frames=3, modalities="text", generator_batch=8)
    chosen = fitted(original_study, stand_ins | small).layout.chosen
    assert chosen.keys() == {"strength", "guidance", "condition_gain"} and chosen["condition_gain"] > 1


def test_an_ablation_changes_only_its_own_part(tiny, small_study):
    def predicted(**settings):
        model = fitted(small_study, tiny | dict(patience=None) | settings)
        return model, model.predict(mindcine.load(small_study).test)

    model, whole = predicted()
    _, perceptual = predicted(modules="perceptual")
    _, semantic = predicted(modules="semantic")
    assert torch.equal(perceptual.latents, whole.latents) and torch.equal(semantic.condition, whole.condition)
    assert torch.allclose(perceptual.condition, model.generator.negative.cpu(), atol=1e-5)
    assert (semantic.latents == semantic.latents[0, 0]).all()

    for modalities in ["text", "image", "depth", "text, image", "text, depth", "image, depth"]:
        other, prediction = predicted(modalities=modalities)
        assert set(other.layout.embedding_sizes) == set(modalities.split(", "))
        assert torch.equal(prediction.latents, whole.latents)
        assert torch.equal(other.generator.negative, model.generator.negative)
        assert not torch.equal(prediction.condition, whole.condition)


def test_every_missing_model_is_named_before_any_work(tiny, study, tmp_path, monkeypatch):
    monkeypatch.setattr("mindcine.fitting.compute_targets", None)
    absent = dict(depth_model="./no/depth/here", motion_model="./no/motion/here")
    with pytest.raises(mindcine.InputError, match=r"no/depth/here, \./no/motion/here"):
        mindcine.run(study, tmp_path / "run", **in_use(study, tiny | absent))
    wrong = dict(encoder="labram", encoder_model=tiny["depth_model"])
    with pytest.raises(mindcine.InputError, match="does not describe a labram"):
        mindcine.run(study, tmp_path / "run", **in_use(study, tiny | wrong))
    assert not (tmp_path / "run").exists()


def test_a_model_that_does_not_load_stops_a_long_run_before_its_training(tiny, tmp_path, monkeypatch):
    study, epochs = write_scenes(tmp_path / "long", blocks=5, trials=18), []
    broken = shutil.copytree(tiny["motion_model"], tmp_path / "motion")
    (broken / "diffusion_pytorch_model.safetensors").write_bytes(b"cut off")
    monkeypatch.setattr(training, "shuffled", lambda rows, _: epochs.append(len(rows)) or rows)
    settings = tiny | dict(motion_model=str(broken), epochs=50, batch_size=8, fps=1, modalities="text")
    with pytest.raises(mindcine.InputError, match="motion cannot be loaded"):
        mindcine.run(study, tmp_path / "run", **in_use(study, settings))
    assert 0 < len(epochs) <= 4 and max(epochs) <= 32


def test_a_saved_model_opens_with_the_vae_that_it_was_trained_with(
    tiny, small_study, tmp_path, monkeypatch, caplog
):
    def publish(commit):
        """As if the hub's main branch had moved, and had been downloaded."""
        with seeded(int(commit[0])):
            write_vae(cached / "snapshots" / commit)
        (cached / "refs").mkdir(exist_ok=True)
        (cached / "refs/main").write_text(commit)

    cached, test = tmp_path / "hub/models--lab--vae", mindcine.load(small_study).test
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(cached.parent))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    publish("1" * 40)
    local = shutil.copytree(cached / "snapshots" / ("1" * 40), tmp_path / "vae")
    for name, codec in {"hub": "lab/vae", "local": str(local)}.items():
        model = fitted(small_study, tiny | dict(codec=codec, generator="none", decoder="ridge", fps=1))
        model.save(tmp_path / f"{name}-model")
    videos = model.reconstruct(test)

    publish("2" * 40)
    assert np.array_equal(mindcine.load_model(tmp_path / "hub-model").reconstruct(test), videos)
    write_vae(local)
    with pytest.raises(mindcine.InputError, match="have changed since"):
        mindcine.load_model(tmp_path / "local-model")
    assert not np.array_equal(
        mindcine.load_model(tmp_path / "hub-model", codec="lab/vae").reconstruct(test), videos
    )
    assert "not known to be" in caplog.text


def test_random_weights_are_used_only_on_request_and_called_random(tiny, study, tmp_path, caplog):
    own = dict(
        encoder="biot", encoder_model=write_foundation_model("biot", tmp_path), pretrained=False, fps=0.5
    )
    with caplog.at_level(logging.WARNING):
        mindcine.run(study, tmp_path / "run", **in_use(study, tiny | own))
    assert "random weights" in caplog.text
    assert "biot, from random weights" in (tmp_path / "run/report.html").read_text(encoding="utf-8")


def test_the_stand_ins_are_distinct_and_laid_out_like_the_real_models(stand_ins):
    folders = {path for path in stand_ins.values() if "random-weights" in str(path)}
    assert len({find_model(path).version for path in folders}) == len(folders) == 10
    parts = {path.name for path in Path(stand_ins["video_model"]).iterdir()}
    assert parts == {"unet", "text_encoder", "tokenizer", "scheduler"}


@pytest.mark.slow
def test_the_full_size_stand_ins_have_about_the_published_numbers_of_weights(tmp_path, monkeypatch):
    millions = []

    def count(weights):
        millions.append(sum(tensor.numel() for tensor in weights) / 1e6)

    for kind in (diffusers.ModelMixin, transformers.PreTrainedModel):
        monkeypatch.setattr(kind, "save_pretrained", lambda model, _: count(model.parameters()))
    monkeypatch.setattr("safetensors.torch.save_file", lambda weights, _: count(weights.values()))
    for key, write in gpu_benchmark.WRITERS.items():
        with torch.device("meta"):
            write(tmp_path / key, full=True)
    # BLIP-2, Depth Anything, CLIP, the VAE, the UNet, its text encoder and the motion module.
    assert millions == pytest.approx([3745, 24.8, 428, 83.7, 860, 123, 454], rel=0.01)


@pytest.mark.slow
def test_the_gpu_benchmark_times_every_stage_without_the_readers():
    script = "import sys, gpu_benchmark; gpu_benchmark.main(full=False); assert 'av' not in sys.modules"
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=Path(__file__).parent, text=True)
    assert "Sampling 4 clips" in printed and "Decoding 4 clips" in printed and "left out" not in printed


@pytest.mark.slow
def test_standard_with_the_real_clip_and_vae_on_real_responses(real_data, monkeypatch):
    """Spike counts of macaque V4, for 100 training photographs and 30 test ones. Nothing is generated."""
    monkeypatch.setitem(
        GENERATORS, "unchanged", Generator
    )  # Unlike none, it has the decoder predict CLIP's vector.
    trials = mindcine.load(real_data / "photographs", size="64x64")
    training, test = trials.train[::10], trials.test[:30]
    model = mindcine.FluxBrain("standard", generator="unchanged", modalities="image", caption_model="").fit(
        training
    )
    assert {"timm/vit_large_patch14_clip_224.openai", "stabilityai/sd-vae-ft-mse"} <= {
        frozen["name"] for frozen in model.frozen.values()
    }
    torch.manual_seed(0)
    predicted, truth, mean = model.predict(test), model.targets(test).truth, model.targets(training).truth
    for name in ("condition", "latents"):
        ours, true = (
            normalize((getattr(each, name) - getattr(mean, name).mean(0)).flatten(1))
            for each in (predicted, truth)
        )
        similarity = ours @ true.T
        two_way = (similarity < similarity.diag()[:, None]).sum() / (30 * 29)
        shuffled = [similarity[torch.randperm(30)].trace() for _ in range(999)]
        p = (1 + sum(value >= similarity.trace() for value in shuffled)) / 1000
        print(f"{name}: two-way {two_way:.3f}, p = {p:.3f}")
        assert p < 0.05
    judges = dict.fromkeys(["frame_classifier", "clip_judge", "inception_judge", "alexnet_judge"], "")
    scores = mindcine.evaluate(model.reconstruct(test, generate=False), test, **judges)
    print(scores.table())
    assert scores.decoded
