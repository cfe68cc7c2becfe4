import shutil

import av
import mne
import numpy as np
import pandas as pd
import pytest

import mindcine
from mindcine.core.settings import resolve_settings
from mindcine.data.cleaning import choose_window, clean_signals
from mindcine.data.stimuli import read_clips
from mindcine.metrics.folders import score_folders


def test_signals_are_the_recorded_volts(real_data):
    trials = mindcine.load(real_data / "gratings/trials.csv")
    raw = mne.io.read_raw(real_data / "gratings/eeg/run1.edf", verbose="error")
    assert trials.signals.shape == (240, 5, 256)
    assert trials.channels == raw.ch_names
    assert np.array_equal(trials.signals[0], raw.get_data()[:, 114:370])


def study_of(file, folder, columns="onset,duration", values="0.1,0.25"):
    (folder / "trials.csv").write_text(f"recording,{columns}\n{file},{values}")
    return folder


@pytest.mark.parametrize(
    ("name", "rate", "channels"),
    [
        ("test.bdf", 256, 16),
        ("test.edf", 256, 16),
        ("test_bdf_stim_channel.bdf", 500, 3),
        ("testbva.vhdr", 200, 29),
        ("test_NO.vhdr", 5000, 63),
        ("test_reduced.edf", 512, 136),
        ("scan41_short.cnt", 400, 126),
    ],
)
def test_eeg_formats(name, rate, channels, real_data, tmp_path):
    file = real_data / "formats/eeg" / name
    trials = mindcine.load(study_of(file, tmp_path))
    assert trials.signals.shape == (1, channels, round(rate / 4))
    assert not {"Status", "EMGright", "Ekg1", "HEOG", "Ergo-Left"} & set(trials.channels)
    raw = mne.io.read_raw(file, verbose="error", **({"data_format": "int16"} if "cnt" in name else {}))
    assert np.array_equal(trials.signals[0, :3], raw.get_data()[:3, round(rate / 10) :][:, : round(rate / 4)])
    settings = trials.resolve()
    assert clean_signals(trials, choose_window(trials, settings), settings).isfinite().all()


def test_prefixed_and_old_names(real_data, tmp_path):
    trials = mindcine.load(study_of(real_data / "formats/eeg/test.edf", tmp_path))
    assert trials.channels[:6] == ["Fp1", "Fp2", "T7", "T8", "P7", "P8"]


def test_a_neuroscan_file_reads_the_same_in_both_widths(real_data, tmp_path):
    narrow = real_data / "formats/eeg/scan41_short.cnt"
    data, start = narrow.read_bytes(), 900 + 75 * 128
    end = start + 2 * 128 * 3070
    header = bytearray(data[:start])
    header[886:890] = (2 * end - start).to_bytes(4, "little")  # Where the events begin.
    wide = header + np.frombuffer(data[start:end], "<i2").astype("<i4").tobytes() + data[end:]
    (tmp_path / "wide.cnt").write_bytes(wide)
    first, second = (
        mindcine.load(study_of(file, tmp_path, values="0,7.675")) for file in (narrow, "wide.cnt")
    )
    assert first.signals.shape == (1, 126, 3070) and np.array_equal(first.signals, second.signals)


def test_eeglab_epochs(real_data, tmp_path):
    file = real_data / "formats/eeg/test_epochs_onefile.set"
    trials = mindcine.load(study_of(file, tmp_path, "index", "2"))
    assert np.array_equal(trials.signals[0], mne.read_epochs_eeglab(file, verbose="error").get_data()[2])
    assert mindcine.load(study_of(file, tmp_path, "event", "S 9")).table["index"].tolist() == [2, 3]


def test_eeglab_s_hdf5_names_the_data_file_that_it_lacks(real_data, tmp_path):
    study_of(shutil.copy(real_data / "formats/eeg/test_raw_h5.set", tmp_path), tmp_path, values="1,1")
    with pytest.raises(mindcine.InputError, match=r"row 2: .*test_raw\.fdt"):
        mindcine.load(tmp_path)
    np.arange(30504, dtype="<f4").repeat(32).tofile(tmp_path / "test_raw.fdt")
    assert np.allclose(mindcine.load(tmp_path).signals[0], 1e-6 * np.arange(128, 256))


@pytest.mark.parametrize(("name", "event"), [("testbva.vhdr", "S 1"), ("test_bdf_stim_channel.bdf", "1")])
def test_trials_from_a_recording_s_own_events(name, event, real_data, tmp_path):
    file = real_data / "formats/eeg" / name
    raw = mne.io.read_raw(file, verbose="error")
    if "bdf" in name:
        events = mne.find_events(raw, shortest_event=1, verbose="error")
    else:
        events, _ = mne.events_from_annotations(raw, verbose="error")
    trials = mindcine.load(study_of(file, tmp_path, "event,duration", f"{event},0.1"))
    assert (trials.table.onset * trials.rate).round().tolist() == events[events[:, 2] == 1, 0].tolist()


@pytest.mark.parametrize(
    ("name", "frames"),
    [
        ("asl_bird.mkv", 63),
        ("bottle-detection.mp4", 1189),
        ("cockatoo.mp4", 280),
        ("people-detection.gif", 23),
        ("realshort.mp4", 36),
    ],
)
def test_video_formats(name, frames, real_data):
    path = real_data / "formats/video" / name
    with av.open(path) as video:
        for count, last in enumerate(video.decode(video=0), start=1):
            if count == 1:
                origin = last.time
    assert count == frames
    [(_, clip)] = read_clips(path, [np.array([last.time - origin])], (last.width, last.height))
    matrix = "ITU709" if name == "cockatoo.mp4" else None  # It is HD, and does not state one.
    assert np.array_equal(clip[0], last.to_ndarray(format="rgb24", src_colorspace=matrix))


def test_published_pixel_scores_clip_by_clip(real_data):
    pairs = real_data / "clip_pairs"
    settings = resolve_settings({"preset": "light", "frame_classifier": None, "clip_judge": None})
    scores = score_folders(pairs / "reconstructed", pairs / "truth", settings)
    expected = pd.read_csv(pairs / "expected.csv")
    for name in ("ssim", "psnr", "hue_paper"):
        assert scores[name].trials == pytest.approx(expected[name], abs=0.002)
    assert scores.baselines["flat colour"]["ssim"].value > scores["ssim"].value
