"""Every encoder, decoder and generator on a CUDA card, under its autocast. Without a real card, on a fake one."""

import gc
import os
import shutil
import traceback
import warnings
from unittest.mock import patch

import fake_cuda
import numpy as np
import pandas as pd
import pytest
import torch
from stand_ins import in_use, write_foundation_model

import mindcine
from mindcine.core.prediction import Layout, Prediction, Window
from mindcine.core.settings import resolve_settings
from mindcine.core.tensors import device, in_batches
from mindcine.core.training import Schedule, train
from mindcine.data.examples import write_scenes
from mindcine.generate.animatediff import AnimateDiffGenerator
from mindcine.models.backbones import BACKBONES
from mindcine.models.foundation import encoder_shape
from mindcine.models.semantic import ENCODERS, SemanticModule
from mindcine.models.subjects import SharedNetwork
from mindcine.parts import DECODERS, GENERATORS
from mindcine.runs.reuse import reconstruct
from mindcine.targets.embeddings import write_captions
from mindcine.targets.frozen import find_model

HAS_CARD = torch.cuda.is_available()
WINDOW = Window(channels=("O1", "O2", "P7", "P8"), rate=120, duration=1, lead=0, samples=120)


def bytes_on_card():
    return torch.cuda.memory_allocated() if HAS_CARD else fake_cuda.bytes_on_card()


def _with_card(folder, check, *arguments):
    os.environ["MINDCINE_CACHE"] = str(folder / "cache")
    warnings.simplefilter("ignore")
    if not HAS_CARD:
        fake_cuda.plug_in()
    try:
        assert device().type == "cuda"
        check(folder, *arguments)
    except BaseException:
        (folder / "fault.txt").write_text(traceback.format_exc())
        raise


@pytest.fixture
def on_card(in_new_process, tmp_path):
    """Calls a function with a folder and further arguments, in a process whose device is a card."""

    def call(check, *arguments):
        if in_new_process(_with_card, tmp_path, check, *arguments):
            pytest.fail((tmp_path / "fault.txt").read_text(), pytrace=False)

    return call


@pytest.fixture(scope="module")
def tiny(stand_ins):
    training = dict(epochs=1, generator_steps=1, generator_width=32, generator_batch=12, embedding=8)
    sampling = dict(
        sampling_steps=1, inversion_steps=1, strength=1, guidance=2, samples=1, fps=1, motion_frames=3
    )
    return stand_ins | training | sampling


def _faults_of_a_card(folder):
    rows, layer = torch.ones(2, 200, device=device()), torch.nn.Linear(200, 200).to(device())
    with torch.autocast("cuda", torch.bfloat16):
        halved = layer(rows)
        assert halved.dtype == torch.bfloat16
        for fault in (
            lambda: halved.quantile(0.5),
            lambda: torch.fft.rfft(halved),
            lambda: rows + torch.ones(200),
            rows.numpy,
        ):
            with pytest.raises((RuntimeError, TypeError)):
                fault()
    assert torch.allclose(layer(rows).cpu(), layer.cpu()(rows.cpu()), atol=1e-3)


def test_the_card_computes_and_refuses_what_cuda_refuses(on_card):
    on_card(_faults_of_a_card)


def _every_encoder(folder):
    data = dict(signals=1e-5 * torch.randn(8, 4, 120), subject=torch.arange(8) % 2, text=torch.randn(8, 6))
    data |= dict(condition=torch.randn(8, 3), condition_outside=torch.zeros(8))
    sizes = dict(
        condition_shape=(1, 6),
        condition_rank=3,
        embedding_sizes={"text": 6},
        subjects=("a", "b"),
        aligned=True,
    )
    for name in ENCODERS:
        weights = write_foundation_model(name, folder) if name in BACKBONES else None
        settings = resolve_settings(dict(encoder=name, encoder_model=weights, mlp_widths=8, width=8))
        layout = Layout(window=WINDOW, encoder_shape=encoder_shape(settings) if weights else {}, **sizes)
        network = SharedNetwork(SemanticModule(layout, settings), layout, settings)
        network.calibrate(data)
        kinds = []
        network.module.embed.register_forward_pre_hook(
            lambda *_, seen=kinds: seen.append(torch.is_autocast_enabled("cuda"))
        )
        train(network, data, (np.arange(6), np.arange(6, 8)), Schedule.of(settings), name, stop_after=1)
        assert any(kinds) == torch.cuda.is_bf16_supported(including_emulation=False), name
        assert (
            in_batches(lambda rows, network=network: network.predict(rows, 1), data["signals"])
            .isfinite()
            .all()
        ), name


def test_every_encoder_trains_and_predicts(on_card):
    on_card(_every_encoder)


def _fit_and_reconstruct(folder, study, cases):
    trials = mindcine.load(study)
    for settings in cases:
        model = (mindcine.MindCine if trials.kind.over_time else mindcine.FluxBrain)(
            **in_use(study, settings)
        )
        assert model.fit(trials.train).reconstruct(trials.test[[0, -1]]).frames.std() > 0, settings


def with_voxels(study, folder):
    """The same stimuli, each seen and imagined, with random patterns for responses."""
    folder, seen = (
        shutil.copytree(study.parent, folder / "study"),
        pd.read_csv(study).assign(condition="seen"),
    )
    table = pd.concat([seen, seen.assign(condition="imagined", stimulus=None, stimulus_onset=None)]).drop(
        columns="onset"
    )
    np.save(folder / "voxels.npy", np.random.default_rng(0).normal(size=(len(table), 40)))
    table.assign(recording="voxels.npy", index=range(len(table))).to_csv(folder / "trials.csv", index=False)
    (folder / "settings.ini").write_text("modality = fmri")
    return folder / "trials.csv"


@pytest.mark.parametrize("kind", DECODERS)
def test_every_decoder_fits_and_reconstructs(kind, on_card, tiny, small_study, tmp_path):
    study = small_study if kind == "eeg" else with_voxels(small_study, tmp_path)
    cases = [
        tiny | dict(decoder=name, codec="linear", generator="none", size="8x8") for name in DECODERS[kind]
    ]
    cases = [case | dict(fps=0.5) for case in cases] if kind == "fmri" else cases  # One volume, one frame.
    as_published = [cases[0] | dict(linear_path=False, video_autoencoder=True, patience=None)] * (
        kind == "fmri"
    )
    on_card(_fit_and_reconstruct, study, cases + as_published)


def generator_cases(tiny):
    ridge = tiny | dict(decoder="ridge", modalities="text")
    for name in GENERATORS.keys() - {"none"}:
        yield (
            ridge
            | dict(generator=name)
            | (dict(lora_rank=2) if name == "animatediff" else dict(codec="linear"))
        )


def test_every_generator_fits_and_reconstructs(on_card, tiny, small_study):
    on_card(_fit_and_reconstruct, small_study, list(generator_cases(tiny)))


@pytest.mark.slow
def test_every_generator_is_tuned_and_steered(on_card, tiny, tmp_path):
    study = write_scenes(tmp_path / "study", blocks=4, trials=36)
    free = dict(decoder="mindcine", strength="", guidance="", samples=2, generator_batch=16)
    on_card(_fit_and_reconstruct, study, [case | free for case in generator_cases(tiny)])


def _whole_run(folder, study, settings):
    mindcine.run(study, folder / "run", **in_use(study, settings))
    again = reconstruct(folder / "run", study, folder / "again").frames.astype(int)
    assert np.abs(np.load(folder / "run/reconstructions.npy") - again).mean() < 1 < again.std()


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["standard", "paper"])
def test_a_whole_run_with_its_scores_controls_and_report(preset, on_card, tiny, small_study):
    on_card(_whole_run, small_study, tiny | dict(preset=preset, size="64x64", extra_controls=True))


def _memory_while_sampling(folder, study, settings):
    gc.disable()  # What only the collector frees may stay for hours.
    trials, held = mindcine.load(study), []
    denoise = AnimateDiffGenerator.denoise

    def watched(*arguments):
        held.append(held[-1] if held else bytes_on_card())
        return denoise(*arguments)

    model = mindcine.MindCine(**in_use(study, settings)).fit(trials.train)
    assert all(weights.grad is None for weights in model.decoder.parameters())
    with patch.object(AnimateDiffGenerator, "denoise", watched):
        model.reconstruct(trials.test[:1])
    held.append(bytes_on_card())  # The baselines are sampled next.
    decoder = sum(weights.nbytes for weights in model.decoder.parameters())
    workspace = 1e8 if HAS_CARD else 0  # What cuBLAS keeps.
    assert decoder > 4e6 and max(held) < decoder / 2 + workspace, (decoder, held)


def test_the_decoder_leaves_the_card_to_the_generator(on_card, tiny, small_study):
    wide = dict(predictor_widths="8000, 8000" if HAS_CARD else "1000, 1000", generator_batch=1)
    on_card(
        _memory_while_sampling,
        small_study,
        tiny | wide | dict(offload=True, fps=0.5, modules="semantic", modalities="text"),
    )


def _offloaded_captions(folder, name):
    from transformers import Blip2ForConditionalGeneration as Blip

    frames, places, generate = [np.full((32, 32, 3), 200, np.uint8)], [], Blip.generate

    def watched(model, *arguments, **options):
        places.append({weights.device.type for weights in model.language_model.parameters()})
        return generate(model, *arguments, **options)

    captions = []
    for offload in (False, True):
        os.environ["MINDCINE_CACHE"] = str(folder / str(offload))
        with patch.object(Blip, "generate", watched):
            captions += write_captions(frames, find_model(name), offload)
    assert places == [{"cuda"}, {"meta"}] and captions[0] == captions[1] != ""


def test_offloading_keeps_the_captioner_off_the_card(on_card, tiny):
    on_card(_offloaded_captions, tiny["caption_model"])


def _fine_tuning_on_a_t4(folder, settings):
    layout = Layout(window=WINDOW, frames=1, latent_shape=(4, 2, 2), condition_shape=(77, 16))
    generator = AnimateDiffGenerator(layout, resolve_settings(settings, {"lora_rank": 2}))
    with patch("torch.cuda.is_bf16_supported", lambda including_emulation=True: including_emulation):
        generator.fit(Prediction(torch.randn(2, 1, 4, 2, 2), torch.randn(2, 77, 16)))
    assert generator.precision == torch.float32


def test_fine_tuning_takes_no_emulated_bfloat16(on_card, tiny):
    on_card(_fine_tuning_on_a_t4, tiny)
