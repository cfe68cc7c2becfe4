"""Headsets' text files in each layout. They are made up, so that the right values are known."""

import json

import numpy as np
import pandas as pd
import pytest

import mindcine


def loaded(folder, text, rows="onset,duration\neeg.csv,1,1", **settings):
    (folder / "eeg.csv").write_text(text)
    (folder / "trials.csv").write_text(f"recording,{rows}")
    return mindcine.load(folder, **settings)


def headset_text(maker, rate):
    """Twelve seconds that count their samples, arrive in bursts, and lack 96 samples. Marker 2 is at 8 s."""
    count = np.delete(np.arange(12 * rate), slice(600, 696))
    arrival = (
        1.7e9 + (count // 24 * 24 + 23) / rate + np.random.default_rng(0).uniform(0, 0.005, 999)[count // 24]
    )
    exact, marker = 1.7e9 + count / rate, 2 * (count == 8 * rate)
    if maker == "muse-lsl":
        columns = {
            "timestamps": exact.round(3),
            "TP9": count,
            "AF7": -count,
            "Right AUX": 1,
            "Marker0": marker,
        }
        return pd.DataFrame(columns).to_csv(index=False)
    if maker == "Mind Monitor":
        stamps = pd.to_datetime(arrival, unit="s").strftime("%Y-%m-%d %H:%M:%S.%f").str[:-3]
        lines = [f"{stamp},0.5,{n},{-n},800,1" for stamp, n in zip(stamps, count, strict=True)]
        lines.insert(marker.argmax(), f"{stamps[marker.argmax()]},,,,,,/Marker/2")
        return "\n".join(["TimeStamp,Delta_TP9,RAW_TP9,RAW_AF7,AUX_RIGHT,HSI_TP9,Elements", *lines])
    if maker == "OpenBCI":
        notes = "%OpenBCI Raw EXG Data\n%Number of channels = 2\n%Sample Rate = 250 Hz\n%Board = Cyton\n"
        columns = {
            "Sample Index": count % 256,
            "EXG Channel 0": count,
            "EXG Channel 1": -count,
            "Other": 192.0,
        }
        columns |= {
            "Timestamp": arrival,
            "Marker Channel": 1.0 * marker,
            "Timestamp (Formatted)": "12:14:49.064",
        }
        return notes + pd.DataFrame(columns).to_csv(index=False).replace(",", ", ")
    columns = {"Timestamp": exact, "EEG.Counter": count % 128, "EEG.Interpolated": 0, "EEG.TP9": count}
    columns |= {"EEG.AF7": -count, "EEG.RawCq": 9, "MarkerValueInt": np.where(marker, 2, np.nan), "CQ.AF7": 4}
    return "title:pilot, sampling rate:eeg_128;mot_32, version:2.0\n" + pd.DataFrame(columns).to_csv(
        index=False
    )


@pytest.mark.parametrize(
    ("maker", "rate"), [("muse-lsl", 256), ("Mind Monitor", 256), ("OpenBCI", 250), ("Emotiv", 128)]
)
def test_headsets(maker, rate, tmp_path, caplog):
    (tmp_path / "eeg.csv").write_text(headset_text(maker, rate))
    (tmp_path / "trials.csv").write_text("recording,event,duration\neeg.csv,2,1")
    trials = mindcine.load(tmp_path)
    assert trials.rate == rate and trials.channels == (
        ["ch1", "ch2"] if maker == "OpenBCI" else ["TP9", "AF7"]
    )
    assert trials.table.onset[0] == pytest.approx(8, abs=1.1 / rate)
    assert np.allclose(trials.signals[0], 1e-6 * np.outer([1, -1], 8 * rate + np.arange(rate)))
    assert "marked as bad" in caplog.text


def lines(*columns, separator=", "):
    return (
        pd.DataFrame(dict(enumerate(columns)))
        .to_csv(header=False, index=False, sep="|")
        .replace("|", separator)
    )


def without_header(layout):
    """Eight channels at 250 Hz, each of which counts the samples from 1000 times its number. Five are lost."""
    count = np.delete(np.arange(1000), slice(100, 105))
    eeg, clock = [count + 1000 * channel for channel in range(8)], 1.7e9 + 6399 + count / 250
    of_day = pd.to_datetime(clock, unit="s").strftime("%H:%M:%S.%f").str[:-3]  # It passes midnight.
    notes, start = "%OpenBCI Raw EEG Data\n%Sample Rate = 250.0 Hz\n", [count % 256, *eeg, 0.1, 0.2, 0.3]
    return {
        "GUI 1": notes + lines(*start) + "232, 1000.0, 20",
        "GUI 3": notes + lines(*start, of_day),
        "GUI 4": notes
        + "%Number of channels = 8\n"
        + lines(*start, of_day, (1000 * clock).round().astype(int)),
        "BrainFlow Cyton": lines(*start, *[0] * 10, clock, 0, separator="\t"),
        "BrainFlow, no markers": lines(*start, *[0] * 10, clock, separator=","),
        "BrainFlow Unicorn": lines(*eeg, *[0] * 7, count, 1, clock, 0, separator="\t"),
    }[layout]


@pytest.mark.parametrize(
    "layout", ["GUI 1", "GUI 3", "GUI 4", "BrainFlow Cyton", "BrainFlow, no markers", "BrainFlow Unicorn"]
)
def test_layouts_without_a_header(layout, tmp_path, caplog):
    trials = loaded(tmp_path, without_header(layout))
    assert trials.rate == 250 and "lost 0.02 s" in caplog.text and "marked as bad" not in caplog.text
    assert np.allclose(trials.signals[0], 1e-6 * np.add.outer(1000 * np.arange(8), np.arange(250, 500)))


def test_an_unknown_brainflow_board_needs_names(tmp_path):
    count = np.arange(1000)
    text = lines(
        count % 256, count, -count, *[7] * 7, 1.7e9 + count / 250, 3 * (count == 500), separator="\t"
    )
    with pytest.raises(mindcine.InputError, match=r"BrainFlow.*Set channel_names"):
        loaded(tmp_path, text)
    trials = loaded(tmp_path, text, "event,duration\neeg.csv,3,1", channel_names="O1, O2")
    assert np.allclose(trials.signals[0, :, 0], [500e-6, -500e-6])


def test_galea_s_other_sensors_are_not_eeg(tmp_path):
    count = np.arange(1000)
    header = "Sample Index,EMG Channel 0,EEG Channel 0,Raw PC Timestamp,Timestamp,Timestamp (Formatted)\n"
    trials = loaded(
        tmp_path, header + lines(count % 256, -count, count, 5, count / 250, "2024-01-01 10:00:00")
    )
    assert np.allclose(trials.signals[0], 1e-6 * np.arange(250, 500)[None])


@pytest.mark.parametrize("true_rate", [126.9, 129.4])
def test_samples_follow_the_clock_and_not_the_header(true_rate, tmp_path):
    seconds = np.arange(300 * 128) / true_rate
    marker = np.where(np.arange(len(seconds)) == 30_000, 4, np.nan)
    table = {
        "Timestamp": 1.6e9 + seconds,
        "EEG.O1": 4200 + 20 * np.sin(2 * np.pi * 11 * seconds),
        "MarkerValueInt": marker,
    }
    text = "title:a, sampling rate:eeg_128;mot_64\n" + pd.DataFrame(table).to_csv(index=False)
    trials = loaded(tmp_path, text, "onset,duration\neeg.csv,290,1")
    assert np.allclose(
        1e6 * trials.signals[0, 0], 4200 + 20 * np.sin(2 * np.pi * 11 * np.arange(128) / 128), atol=0.3
    )
    assert loaded(tmp_path, text, "event,duration\neeg.csv,4,1").table.onset[0] == pytest.approx(
        30_000 / true_rate
    )


@pytest.mark.parametrize(
    ("lost", "counter", "burst"), [(1, False, 1), (3, True, 60), (25, True, 1), (25, False, 1)]
)
def test_small_and_frequent_losses_shift_nothing(lost, counter, burst, tmp_path):
    count = np.arange(6000)
    count = count[(count % 120 < 30) | (count % 120 >= 30 + lost)]
    table = {
        "Sample Index": count % 256 * counter,
        "EXG Channel 0": count,
        "Timestamp": (count // burst + 1) * burst / 250,
    }
    text = "%Sample Rate = 250 Hz\n" + pd.DataFrame(table).to_csv(index=False)
    assert np.allclose(
        loaded(tmp_path, text, "onset,duration\neeg.csv,22,1").signals[0, 0], 1e-6 * np.arange(5500, 5750)
    )


@pytest.mark.parametrize(
    ("markers", "events"),
    [
        ([("pear", "picture"), ("kite", "picture")], ["pear", "kite"]),
        ([("picture", "pear"), ("picture", "kite")], ["picture/pear", "picture/kite"]),
        (None, ["marker", "marker"]),
    ],
)
def test_emotiv_s_text_markers(markers, events, tmp_path):
    count = np.arange(640)
    number = pd.Series({128: 1, 200: -1, 384: 2}).reindex(count)
    table = {"Timestamp": count / 128, "EEG.O1": count, "MarkerIndex": number, "MarkerValueInt": np.nan}
    if markers:
        listed = [{"label": label, "value": value} for label, value in markers]
        (tmp_path / "eeg.json").write_text(json.dumps({"Markers": listed}))
    table = loaded(tmp_path, pd.DataFrame(table).to_csv(index=False), "event,duration\neeg.csv,*,1").table
    assert (table.event.tolist(), table.onset.tolist()) == (events, [1, 3])


def test_early_emotivpro(tmp_path):
    count, header = (
        np.arange(640),
        "title:a, sampling:128, labels:COUNTER O1 O2 RAW_CQ MARKER, chan:5, units:emotiv\n",
    )
    trials = loaded(
        tmp_path,
        header + lines(count % 129, count, -count, 9, count // 300 * (count == 300)),
        "event,duration\neeg.csv,1,1",
    )
    assert trials.channels == ["O1", "O2"] and np.allclose(trials.signals[0, :, 0], [300e-6, -300e-6])


def test_a_marker_column_with_no_name(tmp_path):
    rows = [f"{50 + n / 256:.3f},{n}" + (f",{int(n == 300)}" if n > 11 else "") for n in range(800)]
    trials = loaded(tmp_path, "\n".join(["timestamps,TP9", *rows]), "event,duration\neeg.csv,1,1")
    assert trials.channels == ["TP9"] and trials.signals[0, 0, 0] == pytest.approx(300e-6)


@pytest.mark.parametrize(
    ("stamp", "cause"),
    [
        (lambda n: f"07:{10 + n / 256:04.1f}", "cut short, as a spreadsheet does"),
        (lambda n: "1.7E+09", "spreadsheet|all their decimals"),
        (lambda n: f"2020-02-02 10:{n // 60:02}:{n % 60:02}.250", "Constant"),
    ],
)
def test_timestamps_that_cannot_place_samples(stamp, cause, tmp_path):
    text = "\n".join(["TimeStamp,RAW_TP9", *(f"{stamp(n)},{n}" for n in range(800))])
    with pytest.raises(mindcine.InputError, match=cause):
        loaded(tmp_path, text, sampling_rate=256)
