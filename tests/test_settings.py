"""Every setting is used or refused: changing it gives another result, or an error."""

import numpy as np
import pytest

import mindcine
from mindcine.core.settings import ScoringSettings, Settings
from mindcine.core.store import content_digest
from mindcine.data.simulated_imagery import write_imagery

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
# These act on what the small studies here lack: a GPU, bad spans, artefacts, microvolts, repeats or many stimuli.
NEED_MORE = {"half_precision", "skip_bad_spans", "artefacts", "unit", "average_repeats", "feature_model"}
# These act on a run's scores and report, whose own tests show it.
OF_A_RUN = {"preset", "seed", "description", "simulated", "folds", *ScoringSettings.model_fields}

LINEAR = dict(preset="light", size="12x12", decoder="ridge", generator="none")
NETWORKS = dict(preset="light", size="12x12", generator="light", strength=0.5, epochs=2, patience=None)
NETWORKS |= dict(generator_steps=4, generator_width=32, sampling_steps=4)


def test_every_setting_is_tried():
    assert {*CHANGES, *NEED_MORE, *OF_A_RUN} == set(Settings.model_fields)


def result_of(study, settings):
    trials = mindcine.load(study, **settings)
    model = (mindcine.MindCine if trials.kind.over_time else mindcine.FluxBrain)().fit(trials.train)
    videos = model.reconstruct(trials.test)
    arrays = videos.frames, videos.samples, videos.probabilities, videos.embeddings
    losses = [history.training for history in model.curves.values()]
    return content_digest([np.array(array) for array in arrays], losses, model.layout)


def ignored(study, settings):
    usual, found = result_of(study, settings), []
    for key, value in CHANGES.items():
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


def test_a_study_s_own_settings_may_be_idle_in_one_run_but_not_in_all(study):
    file = study.with_name("settings.ini")
    file.write_text("encoder = mlp\nepochs = 3")
    assert result_of(study, LINEAR)
    for text in ("generator = none\nencoder = mlp", "delay = 6"):
        file.write_text(text)
        with pytest.raises(mindcine.InputError, match="would do nothing"):
            result_of(study, LINEAR)
