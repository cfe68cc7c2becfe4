"""EEG as labs and headsets save it. The recordings here are made up, so that the right values are known."""

import mne
import mne_bids
import numpy as np
import pandas as pd
import pytest

import mindcine
from mindcine.data.cleaning import choose_window, clean_signals
from mindcine.data.trials import trainable
from mindcine.datasets.inspection import inspect_study
from mindcine.metrics.design import design_of
from mindcine.models.backbones import GRAM_CHANNELS
from mindcine.models.foundation import channel_matrix
from mindcine.report.map_plots import scalp_positions

NAMES = ["O1", "O2", "T7", "Fz"]
ROWS = {"onset": 2.5 + 2 * np.arange(12), "duration": 1, "stimulus": "a.png"}


@pytest.fixture(autouse=True)
def quiet():
    with mne.use_log_level("error"):
        yield


def waves(rate=200, channels=4):
    time = np.arange(30 * rate) / rate
    return 1e-5 * np.sin(2 * np.pi * (5.13 + np.arange(channels)[:, None] % 20) * time)


def raw_of(data, names=NAMES, rate=200, **more):
    return mne.io.RawArray(data, mne.create_info(names, rate, "eeg"), **more)


def loaded(raw, **settings):
    return mindcine.load(raw, table=ROWS, **settings)


def cleaned(trials, window=None):
    settings = trials.resolve()
    return clean_signals(trials, window or choose_window(trials, settings), settings).numpy()


@pytest.fixture(scope="module")
def window():
    trials = loaded(raw_of(waves()))
    return choose_window(trials, trials.resolve())


def expected():
    """The waves in ROWS as a decoder should see them, with the channels sorted by name."""
    time = ROWS["onset"][:, None, None] + np.arange(120) / 120
    return 1e-5 * np.sin(2 * np.pi * (5.13 + np.array([3, 0, 1, 2])[:, None]) * time)


def is_right(signals):
    return np.abs(signals - expected())[..., 6:-6].max() < 3e-7


@pytest.mark.parametrize(
    ("raw", "settings"),
    [
        (lambda: raw_of(waves(), first_samp=1234), {}),
        (lambda: raw_of(waves()[::-1], ["FZ", "t7", "o2", "O1"]), {}),
        (lambda: raw_of(waves(), ["EEG O1-REF", "EEG O2", "EEG T3", "Fz.."]), {}),
        (lambda: raw_of(waves(500), rate=500), {}),
        (lambda: raw_of(waves(channels=6), [*NAMES, "Cz", "VEOG"]), {}),
        (lambda: raw_of(waves(), ["1", "2", "3", "4"]), {"channel_names": NAMES}),
        (lambda: raw_of(1e6 * waves()), {"unit": "uV"}),
        (lambda: raw_of(waves()), {"unit": "uV"}),
        (lambda: raw_of(waves() + 0.02 + 2e-5 * np.sin(np.arange(6000) * np.pi / 2)), {}),
    ],
    ids=[
        "late clock",
        "order and case",
        "old names",
        "rate",
        "more channels",
        "numbered",
        "uV",
        "V",
        "DC and hum",
    ],
)
def test_other_recordings_are_converted(raw, settings, window, tmp_path):
    raw().save(tmp_path / "run_raw.fif", fmt="double")
    pd.DataFrame(ROWS).assign(recording="run_raw.fif").to_csv(tmp_path / "trials.csv", index=False)
    assert is_right(cleaned(mindcine.load(tmp_path, **settings), window))


@pytest.mark.parametrize(
    ("raw", "message"),
    [
        (lambda: raw_of(waves()[:3], NAMES[:3]), "no channel 'Fz'"),
        (lambda: raw_of(1e6 * waves()), "unit = uV"),
        (lambda: raw_of(1e3 * waves()), "unit = uV or mV"),
        (lambda: raw_of(waves(50), rate=50), "lacks the frequencies up to 40 Hz"),
    ],
)
def test_recordings_that_cannot_be_converted_are_refused(raw, message, window):
    with pytest.raises(mindcine.InputError, match=message):
        cleaned(loaded(raw()), window)


def test_other_features_are_refused(window):
    with pytest.raises(mindcine.InputError, match="differential entropy"):
        cleaned(loaded(raw_of(waves())), window.model_copy(update={"band_power": True}))


def test_an_offset_leaves_no_trace_in_ready_trials():
    ready = loaded(raw_of(waves())).signals
    plain, offset = (mindcine.load(ready + level, table={"duration": [1] * 12}) for level in (0, 0.02))
    assert np.allclose(cleaned(plain), cleaned(offset), atol=1e-9)


def test_doubts_about_units_and_hum_are_listed():
    hummed = raw_of(1e6 * (waves() + 5e-5 * np.sin(np.arange(6000) * np.pi / 2)))
    warnings = " ".join(inspect_study(hummed, table=ROWS, lowpass=None)["warnings"])
    assert "too large to be volts" in warnings and "Set notch = 50" in warnings
    assert inspect_study(hummed, table=ROWS, unit="uV")["warnings"] == []


@pytest.mark.parametrize("reference", ["", "average"])
def test_triggers_and_broken_channels_stay_out(reference, caplog):
    codes = np.zeros((2, 6000))
    for trial, start in enumerate((ROWS["onset"] * 200).astype(int)):
        codes[0, start : start + 4], codes[1, start : start + 200] = 1e-3 * (1 + trial % 2), 1e-6 * trial
    others = [*codes, np.full(6000, 1e-4), np.full(6000, np.nan), *waves()]
    names = [*NAMES, "Cz", "Pz", "C3", "C4", "P3", "HEOG", "EMG chin", "TRIGGER"]
    raw = raw_of(np.vstack([waves(), others]), names)
    raw.info["bads"] = ["P3"]
    signals = cleaned(loaded(raw, reference=reference))
    assert np.array_equal(signals, cleaned(loaded(raw_of(waves()), reference=reference)))
    assert "HEOG, EMG chin, TRIGGER" in caplog.text
    for said in (
        "as a trigger does, in data: Cz, Pz",
        "flat in data: C3",
        "NaN in data: C4",
        "bad in data: P3",
    ):
        assert said in caplog.text


def test_a_channel_that_fails_later_is_named(window, caplog):
    data = waves()
    data[0] = 0
    cleaned(loaded(raw_of(data)), window)
    assert "decodes from channels that are flat in data: O1" in caplog.text


def test_nan_is_bridged_between_trials_and_refused_inside_one(caplog):
    data = waves()
    data[1, 800:803] = np.nan
    assert is_right(cleaned(loaded(raw_of(data)))) and "bridged" in caplog.text
    data[1, 950] = np.nan
    with pytest.raises(mindcine.InputError, match="samples in O2, in the trials of row 2"):
        cleaned(loaded(raw_of(data)))


@pytest.mark.parametrize("dated", [False, True])
def test_bad_spans_are_not_trained_on_and_still_tested(dated, caplog):
    raw = raw_of(waves(), first_samp=1000).set_meas_date(1e9 if dated else None)
    raw.set_annotations(mne.Annotations([4.8, 7.6, 24.6], [0.1, 0.8, 0.1], ["BAD_blink", "bad", "BAD"]))
    trials = mindcine.load(raw, table=ROWS | {"group": [1] * 8 + [2] * 4})
    assert trainable(trials.train, trials.resolve()).table.table_row.tolist() == [1, 3, 4, 5, 6, 7, 8]
    assert len(trainable(trials.train, trials.resolve({"skip_bad_spans": False}))) == 8
    assert len(cleaned(trials.test)) == 4
    assert "Not training on row 2" in caplog.text and "Using row 12" in caplog.text


def biosemi(count, **settings):
    names = [f"{'ABCD'[wire // 32]}{wire % 32 + 1}" for wire in range(count)]
    trials = loaded(raw_of(waves(channels=count), names), **settings)
    return trials, choose_window(trials, trials.resolve())


def test_biosemi_s_numbers_are_not_10_20_names():
    trials, window = biosemi(128, channels="A1, C1, C2, C3, C4, D19")
    assert channel_matrix(window.sites, GRAM_CHANNELS, average=False)[0] == []
    assert scalp_positions(trials.recordings["data"], window.channels[:5]) is None
    with pytest.raises(mindcine.InputError, match="other electrodes"):
        cleaned(trials, window.model_copy(update={"sites": ()}))

    trials, window = biosemi(128, channels="A1, C1, C2, C3, C4, D19", montage="biosemi128")
    names, matrix = channel_matrix(window.sites, ["CZ", "C3", "A1"], average=False)
    assert names == ["CZ", "C3"] and [window.channels[i] for i in matrix.argmax(1)] == ["A1", "D19"]
    top = scalp_positions(trials.recordings["data"], window.channels)["chs"]
    assert np.argmax([channel["loc"][2] for channel in top]) == 0
    assert biosemi(32, montage="biosemi32")[0].channels[::31] == ["Fp1", "Cz"]


def test_the_frontal_control_goes_by_site(study):
    from mindcine.extra_controls import extra_controls

    table = pd.read_csv(study).query("group >= 'block4'")
    table["stimulus"] = [study.with_name(name) for name in table.stimulus]
    raws = {name: mne.io.read_raw(study.with_name(name)).pick(range(8)) for name in table.recording.unique()}
    trials = mindcine.load(raws, table=table, channel_names=[f"F{number}" for number in range(7, 15)])
    model = mindcine.MindCine("light", decoder="ridge", generator="none", modules="perceptual", size="8x8")
    _, left_out = extra_controls(model.fit(trials.train), trials.train, trials.test)
    assert "No channel is named Fp" in left_out["frontal channels"]


@pytest.mark.parametrize(("unit", "scale"), [("ms", 1000), ("samples", 100)])
def test_onsets_in_another_unit_are_caught_even_if_they_fit(unit, scale):
    raw = raw_of([np.arange(400_000.0)], ["Oz"], 100)
    table = {"onset": scale * np.array([0.5, 1.75, 3]), "duration": 1}
    with pytest.raises(mindcine.InputError, match=r"rows 1, 2, 3: .*milliseconds or samples"):
        mindcine.load(raw, table=table)
    assert mindcine.load(raw, table=table, onset_unit=unit).signals[:, 0, 0].tolist() == [50, 175, 300]


def test_biosemi_triggers_define_trials():
    status = np.full(6000, 0x10000)
    status[400:410] += 1
    status[1000:1010] += 12
    raw = raw_of(np.vstack([waves(), status]), [*NAMES, "Status"])
    trials = mindcine.load(raw, table={"event": [1, 12], "label": ["cat", "dog"], "duration": 1})
    assert trials.table[["onset", "label"]].to_numpy().tolist() == [[2, "cat"], [5, "dog"]]
    assert np.array_equal(trials.signals[1], waves()[:, 1000:1200])


def test_eeg_bids(tmp_path):
    raw = raw_of(waves(channels=5), [*NAMES, "Cz"], first_samp=300)
    raw.set_annotations(mne.Annotations([2, 5, 5.5, 8], [0, 0, 0.2, 0], ["cat", "dog", "BAD_blink", "cat"]))
    raw.save(tmp_path / "source_raw.fif", fmt="double")
    (root := tmp_path / "bids").mkdir()
    mne_bids.make_dataset_description(path=root, name="made up")
    for run in (1, 2):
        path = mne_bids.BIDSPath("01", "a", "watch", run=run, datatype="eeg", suffix="eeg", root=root).mkdir()
        raw.save(path.copy().update(extension=".fif").fpath, fmt="double")
        events = {
            "onset": [2, 5, 5.5, 8],
            "duration": [0, 0, 0.2, "n/a"],
            "trial_type": raw.annotations.description.tolist(),
        }
        channels = {
            "name": raw.ch_names,
            "type": ["EEG"] * 4 + ["EOG"],
            "status": ["good", "bad"] + ["good"] * 3,
        }
        for suffix, columns in {"events": events | {"stim_file": "a.png"}, "channels": channels}.items():
            file = path.copy().update(suffix=suffix, extension=".tsv").fpath
            pd.DataFrame(columns).to_csv(file, sep="\t", index=False)

    with pytest.raises(mindcine.InputError, match="setting duration"):
        mindcine.load(root)
    trials = mindcine.load(root, duration=1)
    assert trials.test.table[["group", "label", "stimulus"]].to_numpy().tolist() == [
        ["run-2", label, "stimuli/a.png"] for label in ("cat", "dog", "cat")
    ]
    assert np.array_equal(trials.signals[1], waves()[:, 1000:1200])
    assert choose_window(trials.train, trials.resolve()).channels == ("Fz", "O1", "T7")
    assert trainable(trials.train, trials.resolve()).table.onset.tolist() == [2, 8]


def test_repeats_are_averaged_and_counted_once(study):
    table = pd.read_csv(study).assign(stimulus="block1.mp4")
    table["stimulus_onset"] = 2 * (table.index % 6)
    table["label"] = table.stimulus_onset.astype(str)
    table.to_csv(study, index=False)
    single, averaged = (
        mindcine.load(study, test_groups="block4, block5", average_repeats=on) for on in (0, 1)
    )
    model = mindcine.MindCine("light", decoder="ridge", generator="none", modules="perceptual", size="8x8")
    model.fit(averaged.train)

    assert averaged.train.table.onset.tolist() == single.train.table.onset.tolist()
    means = model.signals(single.test).unflatten(0, (6, 6)).mean(0)
    assert np.allclose(model.signals(averaged.test), means, atol=1e-10)
    assert averaged.test.table.repeats.tolist() == [6] * 6
    assert len(np.unique(design_of(averaged.test.table, np.arange(6)).unit)) == 6
    scores = mindcine.evaluate(model.reconstruct(averaged.test), averaged.test)
    assert len(scores["pixel_r"].trials) == 6


def test_an_offset_between_runs_cannot_pass_for_a_signal_in_averages():
    stimuli = [f"{name}.png" for name in "z" + "abc" * 2 + "def" * 2]
    table = {
        "stimulus": stimuli,
        "group": [0, *np.repeat([1, 2, 3, 4], 3)],
        "split": ["train"] + ["test"] * 12,
    }
    test = mindcine.load(np.zeros((13, 1, 10)), table=table, sampling_rate=10, average_repeats=True).test
    assert (design_of(test.table, np.arange(6)).pairings[:, :3] < 3).all()
