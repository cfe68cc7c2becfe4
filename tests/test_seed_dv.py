"""The SEED-DV reader, on files of the real size that say where each value came from."""

import json
import shutil

import mne
import numpy as np
import pytest

import mindcine
from mindcine.core.videos import encode_mp4
from mindcine.data.cleaning import choose_window, clean_signals
from mindcine.data.stimuli import Clips, frame_times
from mindcine.datasets.inspection import inspect_study

ORDINALS = ["1st", "2nd", "3rd", "4th", "5th", "6th", "7th"]
BLOCK, SLOT, CLIP = np.indices((7, 40, 5)).reshape(3, -1)
CONCEPTS = np.random.default_rng(0).permuted(np.tile(np.arange(1, 41), (7, 1)), axis=1)


@pytest.fixture(scope="module")
def numbered(tmp_path_factory):
    """Each sample's value is its own number, and each frame shows its own in binary."""
    folder = tmp_path_factory.mktemp("SEED-DV")
    for part in ("EEG", "Video/BLIP-caption", "Video/meta-info"):
        (folder / part).mkdir(parents=True)
    (folder / "channel_62_pos.locs").write_text(
        "".join(f"{i + 1}\t{5 * i}\t0.4\tE{i:02}\n" for i in range(62))
    )
    np.save(folder / "Video/meta-info/All_video_label.npy", CONCEPTS)
    np.save(folder / "EEG/sub1.npy", np.arange(7 * 62 * 104_000.0).reshape(7, 62, -1))
    (folder / "EEG/sub1_session2.npy").hardlink_to(folder / "EEG/sub1.npy")
    for block, ordinal in enumerate(ORDINALS):
        bits = ((12_480 * block + np.arange(12_480))[:, None] >> np.arange(17) & 1).astype(np.uint8)
        film = np.broadcast_to(255 * bits.repeat(4, axis=1)[:, None, :, None], (12_480, 4, 68, 3))
        (folder / f"Video/{ordinal}_10min.mp4").write_bytes(encode_mp4(film, fps=24, speed="veryfast"))
        captions = "".join(f"block {block}, line {line}\r\n" for line in range(200))
        (folder / f"Video/BLIP-caption/{ordinal}_10min.txt").write_bytes(captions.encode())
    return folder


def test_every_trial_has_its_samples_frames_label_and_caption(numbered):
    trials = mindcine.load(numbered, subject=1)
    first_samples = (
        104_000 * (62 * BLOCK[:, None] + np.arange(62)) + (2600 * SLOT + 600 + 400 * CLIP)[:, None]
    )
    assert np.array_equal(trials.signals, first_samples[..., None] + np.arange(400))

    clips = Clips(trials, frame_times(2, 3), (68, 4))
    shown = (np.stack(list(clips))[clips.of_trial][:, :, 2, 2::4, 0] > 127) @ 2 ** np.arange(17)
    assert np.array_equal(shown, (12_480 * BLOCK + 312 * SLOT + 72 + 48 * CLIP)[:, None] + 8 * np.arange(6))

    assert trials.table.label.astype(int).tolist() == CONCEPTS[BLOCK, SLOT].tolist()
    assert trials.table.caption.tolist() == [f"block {b}, line {n}" for b in range(7) for n in range(200)]
    assert (len(trials.train), set(trials.test.table.group)) == (1200, {"block7"})


def test_subjects_classes_and_memory_mapping(numbered):
    everyone = mindcine.load(numbered, classes=10)
    assert {"sampling_rate", "channel_names", "montage"} <= everyone.idle.keys()
    assert everyone.table.groupby("subject").size().to_dict() == {"1": 350, "1_session2": 350}
    assert all(isinstance(recording._data, np.memmap) for recording in everyone.recordings.values())
    assert len(mindcine.load(numbered, subject="sub1_session2", classes="3, 4, 5").test) == 15


def test_the_authors_segments_are_the_same_trials(numbered):
    recorded = mindcine.load(numbered, subject=1)
    (numbered / "Segmented").mkdir()
    np.save(numbered / "Segmented/sub1.npy", recorded.signals.reshape(7, 40, 5, 62, 400))
    segments = mindcine.load(numbered, subject=1, eeg_folder="Segmented").test
    settings = mindcine.MindCine("paper").settings
    cleaned = [
        clean_signals(part, choose_window(part, settings), settings) for part in (segments, recorded.test)
    ]
    assert np.array_equal(*cleaned)


def test_the_public_labels_captions_and_positions(numbered, real_data, tmp_path):
    public = real_data / "seed_dv_public"
    for part in ("BLIP-caption", "meta-info"):
        shutil.copytree(public / part, tmp_path / "Video" / part)
    shutil.copy(public / "channel_62_pos.locs", tmp_path)
    (tmp_path / "EEG").symlink_to(numbered / "EEG")
    trials = mindcine.load(tmp_path, subject=1)

    assert trials.channels[:3] + trials.channels[-2:] == ["Fp1", "Fpz", "Fp2", "O2", "CB2"]
    for label, word in {"1": "cat", "3": "elephant", "31": "pizza"}.items():
        assert trials.table.caption[trials.table.label == label].str.contains(word).mean() > 0.7
    places = next(iter(trials.recordings.values())).get_montage().get_positions()["ch_pos"]
    assert places["Fp1"][0] < 0 < places["Fp1"][1]
    assert sum("_10min.mp4" in problem for problem in inspect_study(tmp_path, subject=1)["problems"]) == 7


@pytest.fixture(scope="module")
def simulated(invoke, tmp_path_factory):
    folder = tmp_path_factory.mktemp("simulated") / "SEED-DV"
    invoke("simulate", "seed-dv", folder, size="32x24")
    return folder


def test_a_simulated_subject_has_the_real_layout(simulated, invoke):
    summary = json.loads(invoke("inspect", simulated, "--json").stdout)
    assert (summary["trials"], len(summary["channels"]), len(summary["classes"])) == (1400, 62, 40)
    assert summary["description"].startswith("Simulated")
    assert np.load(simulated / "EEG/sub1.npy", mmap_mode="r").shape == (7, 62, 104_000)


@pytest.mark.slow
def test_the_authors_differential_entropy_runs_without_the_perceptual_module(simulated, quick, tmp_path):
    """Simulated: each concept has its own pattern of band power."""
    rng, labels = np.random.default_rng(0), np.load(simulated / "Video/meta-info/All_video_label.npy")
    (simulated / "DE").mkdir()
    np.save(
        simulated / "DE/sub1.npy",
        rng.normal(size=(41, 1, 62, 5))[labels] + rng.normal(size=(7, 40, 5, 62, 5)),
    )
    settings = quick | dict(eeg_folder="DE", classes=10)
    with pytest.raises(mindcine.InputError, match="encoder = mlp and modules = semantic"):
        mindcine.run(simulated, tmp_path, **settings)
    scores = mindcine.run(simulated, tmp_path, **settings, encoder="mlp", modules="semantic")
    assert scores["label_accuracy"].value > 0.8
    with (
        pytest.raises(mindcine.InputError, match="only one is differential entropy"),
        mne.use_log_level("error"),
    ):
        mindcine.load_model(tmp_path).reconstruct(mindcine.load(simulated).test)
