"""Every setting is used or refused: changing it gives another result, or an error."""

import json
import shutil

import mne
import numpy as np
import pandas as pd
import pytest

import mindcine
from mindcine.core.settings import OWN_SETTINGS, GeneratorSettings, Settings, Use
from mindcine.core.store import content_digest
from mindcine.data.cleaning import training_rows
from mindcine.data.simulated_imagery import write_imagery
from mindcine.decoders.ridge import RidgeDecoder
from mindcine.parts import DECODERS
from mindcine.targets.frozen import find_model

ABSENT = "./absent/model"  # If this is looked for, the setting was used.
CHANGES = dict(
    modality="meg", subject="nobody", test_groups="nothing", onset_unit="ms",
    duration=1, sampling_rate=100, channel_names="A, B", montage="absent", trigger_channel="STI", classes=10,
    eeg_folder="DE", mask="absent.nii", tr=1.5, seen_events="a", imagined_events="b", seen_label="a",
    imagined_label="b", stimulus_file="{a}", bold_files="*.nii", delay=2, detrend=False, confounds="trans_x",
    volumes="mean", channels="O1, O2", exclude_channels="O1", reference="average", notch=30, highpass=2,
    lowpass=20, power_lowpass=45, before=0.1, after=0.3, resample=100, baseline="0, 0.1", fps=2, size="8x8",
    modalities="text", image_model=ABSENT, text_model=ABSENT, depth_model=ABSENT, caption_model=ABSENT,
    image_size=56, codec=ABSENT, codec_rank=3, latent_rank=2, condition_rank=2, decoder="absent",
    modules="semantic", encoder="mlp", encoder_model=ABSENT, pretrained=False, encoder_learning_rate=0.1,
    mlp_widths=8, predictor_widths=8, loss="absent", joint_weight=1, alignment_weight=2, whitening=0.2,
    frame_window=0.8, window_placement="even", spatial_filters=3, temporal_filter=0.05, width=8, heads=2,
    encoder_layers=2, decoder_layers=2, dropout=0.6, linear_path=False, video_autoencoder=True, embedding=4,
    voxels=20, epochs=3, batch_size=3, learning_rate=0.1, weight_decay=0.5, averaging=0, crop_frames=2,
    patience=1, generator="absent", patch_model=ABSENT, video_model=ABSENT, motion_model=ABSENT, motion_frames=8,
    lora_rank=2, generator_steps=7, generator_learning_rate=0.1, generator_batch=3, generator_width=64,
    solver="dpm", sampling_steps=6, strength=1, start="inversion", inversion_steps=3, guidance=1,
    prompt_guidance=2, condition_gain=2, steering=False, samples=2, offload=True, partition="gpu", account="lab",
    time=60, memory="1G", cpus=1, gpus=0,
)  # fmt: skip
CHANGES |= dict(average_repeats=True, feature_model=ABSENT, preset="absent")
JUDGES = ["frame_classifier", "video_classifier", "clip_judge", "inception_judge", "alexnet_judge"]
# Each of these needs a study or a run that the others do not, and has its test below.
OF_FLAWS = dict(skip_bad_spans=False, artefacts=False, unit="mV")
OF_TRAINING = dict(seed=1, half_precision=False)
OF_A_RUN = dict(description="Owls at dusk", simulated=False, folds="all", extra_controls=True)

LABELS = dict(preset="light")
LINEAR = dict(preset="light", size="12x12", decoder="ridge", generator="none")
NETWORKS = dict(preset="light", size="12x12", generator="light", strength=0.5, epochs=2, patience=None)
NETWORKS |= dict(generator_steps=4, generator_width=32)
NETWORKS |= dict(sampling_steps=8)  # Over two steps, the solvers are one and the same.


def test_every_setting_is_tried():
    tried = {*CHANGES, *JUDGES, "classifier_frames", *OF_FLAWS, *OF_TRAINING, *OF_A_RUN}
    assert tried == set(Settings.model_fields)


def result_of(study, settings):
    trials = mindcine.load(study, **settings)
    model = (mindcine.MindCine if trials.kind.over_time else mindcine.FluxBrain)().fit(trials.train)
    videos = model.reconstruct(trials.test[:12])
    arrays = videos.frames, videos.samples, videos.probabilities, videos.embeddings
    losses = [[history.training, history.held_out] for history in model.curves.values()]
    return content_digest([np.array(array) for array in arrays], losses, model.layout)


def ignored(study, settings, changes=CHANGES):
    usual, found = result_of(study, settings), []
    for key, value in changes.items():
        try:
            found += [key] * (result_of(study, settings | {key: value}) == usual)
        except mindcine.InputError:
            continue
    return found


@pytest.fixture(scope="module")
def fmri(tmp_path_factory):
    return write_imagery(tmp_path_factory.mktemp("studies") / "imagery", runs=6)


@pytest.mark.slow
@pytest.mark.parametrize("settings", [LINEAR, NETWORKS], ids=["linear", "networks"])
@pytest.mark.parametrize("study", ["small_study", "fmri"])
def test_no_setting_is_ignored(study, settings, request):
    assert " ".join(ignored(request.getfixturevalue(study), settings)) == ""


@pytest.mark.slow
@pytest.mark.parametrize("study", ["small_study", "fmri"])
def test_no_setting_is_ignored_with_labels_alone(study, request, tmp_path):
    table = pd.read_csv(path := request.getfixturevalue(study)).drop(columns=["stimulus", "caption"])
    table.assign(recording=f"{path.parent}/" + table.recording).to_csv(tmp_path / "trials.csv", index=False)
    assert " ".join(ignored(tmp_path, LABELS, CHANGES | {"volumes": "each"})) == ""


@pytest.mark.slow
def test_no_setting_of_animatediff_is_ignored(small_study, stand_ins):
    from stand_ins import in_use

    brief = dict(decoder="ridge", fps=1, motion_frames=3, samples=1, strength=0.8, guidance=7.5, lora_rank=1)
    settings = in_use(
        small_study, stand_ins | brief | dict(generator_steps=1, modalities="text", sampling_steps=4)
    )
    # With offload the videos must stay the same. test_cuda sees that it keeps the weights off the card.
    keys = GeneratorSettings.model_fields.keys() & CHANGES.keys() - {"offload"}
    assert (
        " ".join(ignored(small_study, settings, {key: CHANGES[key] for key in keys} | {"solver": "ddim"}))
        == ""
    )


@pytest.mark.slow
def test_the_seed_and_half_precision_change_training(small_study, monkeypatch):
    monkeypatch.setattr("mindcine.core.training.has_bfloat16", lambda: True)
    assert not ignored(small_study, NETWORKS, OF_TRAINING)


def test_the_settings_for_a_flawed_recording_change_its_signals():
    microvolts = np.random.default_rng(0).normal(0, 10, (3, 6200))
    microvolts[0, 1120:1140] += 2000
    table = dict(onset=np.arange(1, 61), duration=0.5, label=["a", "b"] * 30, group=np.arange(60) // 12)

    def fitted_on(**settings):
        raw = mne.io.RawArray(
            microvolts.copy(), mne.create_info(["O1", "Oz", "O2"], 100, "eeg"), verbose="error"
        )
        raw.set_annotations(mne.Annotations(5.1, 0.1, "BAD"))
        training = mindcine.load(raw, table=table, **{"unit": "uV"} | settings).train
        return content_digest(training_rows(training, training.resolve()).signals)

    assert len({fitted_on(), *(fitted_on(**{key: value}) for key, value in OF_FLAWS.items())}) == 4


@pytest.mark.slow
def test_each_judge_is_used_or_refused(small_study, stand_ins):
    trials, none = (
        mindcine.load(small_study, **LINEAR | {"size": "64x64"}),
        dict.fromkeys(JUDGES) | {"classifier_frames": 2},
    )
    videos = mindcine.MindCine().fit(trials.train).reconstruct(trials.test)

    def scored(**settings):
        scores = mindcine.evaluate(videos, trials.test, **none | settings)
        return scores.table().to_csv(), str(scores.left_out)

    results = [scored(), scored(frame_classifier=stand_ins["frame_classifier"], classifier_frames=1)]
    results += [scored(**{key: stand_ins[key] or ABSENT}) for key in JUDGES]
    assert len(set(results)) == len(results)
    assert not ignored(small_study, LINEAR, dict.fromkeys(JUDGES, ABSENT))


@pytest.mark.slow
def test_the_settings_of_a_run_show_in_its_folder(small_study, tmp_path):
    mindcine.run(small_study, tmp_path, **LINEAR, **OF_A_RUN)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert page.count(OF_A_RUN["description"]) > 1  # Besides the list of settings.
    assert "simulated" not in (tmp_path / "methods.md").read_text(encoding="utf-8").lower()
    assert pd.read_csv(tmp_path / "trials.csv").fold.nunique() == 3
    assert "before the stimulus" in json.loads((tmp_path / "metrics.json").read_text())["baselines"]


def test_a_study_s_own_settings_may_be_idle_in_one_run_but_not_in_all(small_study, tmp_path):
    study = shutil.copytree(small_study.parent, tmp_path / "study")
    file = study / "settings.ini"
    file.write_text("encoder = mlp\nepochs = 3")
    assert result_of(study, LINEAR)
    for text in ("generator = none\nencoder = mlp", "delay = 6"):
        file.write_text(text)
        with pytest.raises(mindcine.InputError, match="would do nothing"):
            result_of(study, LINEAR)


def test_a_part_s_own_settings_and_models_are_checked_and_saved(small_study, tmp_path, monkeypatch):
    class Scaled(RidgeDecoder):
        @staticmethod
        def uses(settings):
            return [Use("gain gain_model")]

        @staticmethod
        def models(settings):
            return {"gain": settings.gain_model}

        def latents(self, signals):
            gain = self.settings.gain * float(find_model(self.settings.gain_model).path.read_text())
            return gain * super().latents(signals)

    (weights := tmp_path / "gain.txt").write_text("0.5")
    monkeypatch.setitem(DECODERS["eeg"], "scaled", Scaled)
    for key, default in {"gain": 1.0, "gain_model": ""}.items():
        monkeypatch.setitem(OWN_SETTINGS, key, default)
    trials, own = mindcine.load(small_study, **LINEAR), dict(decoder="scaled", gain_model=weights)
    for settings in ({"gain": 2}, own | {"epochs": 3}):
        with pytest.raises(mindcine.InputError, match="would do nothing"):
            mindcine.MindCine(**settings).fit(trials.train)
    model = mindcine.MindCine(**own).fit(trials.train)
    model.save(tmp_path / "model")
    videos = model.reconstruct(trials.test)

    OWN_SETTINGS["gain"], moved = 3.0, shutil.copy(weights, tmp_path / "moved.txt")
    weights.write_text("0.25")
    with pytest.raises(mindcine.InputError, match="have changed since"):
        mindcine.load_model(tmp_path / "model")
    assert np.array_equal(
        mindcine.load_model(tmp_path / "model", gain_model=moved).reconstruct(trials.test), videos
    )
