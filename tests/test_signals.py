"""What a decoder is given: every modality, folds, artefacts and copies. The recordings are simulated unless named."""

import json

import mne
import nibabel
import numpy as np
import pandas as pd
import pytest
from scipy.ndimage import gaussian_filter
from scipy.signal import butter, lfilter, sosfiltfilt
from scipy.stats import zscore

import mindcine
from mindcine.data.cleaning import clean_signals, require_no_copies, training_rows, wide_signals
from mindcine.recordings import sensors

RATE, CAP = 100, ["O1", "O2", "Pz", "Cz"]


@pytest.fixture(autouse=True)
def quiet():
    with mne.use_log_level("error"):
        yield


def faces(runs=3, trials=100):
    """A picture for 0.2 s every second. Faces evoke a wave from 0.3 to 0.6 s, when the picture has gone."""
    rng, raws, tables = np.random.default_rng(0), {}, []
    for run in range(runs):
        onsets, is_face = 4 + np.arange(trials), rng.permutation(trials) % 2
        volts = 1e-5 * rng.normal(size=(4, (trials + 8) * RATE))
        for onset in onsets[is_face == 1]:
            volts[:2, onset * RATE + 30 : onset * RATE + 60] += 6e-6 * np.hanning(30)
        raws[f"run{run}"] = mne.io.RawArray(volts, mne.create_info(CAP, RATE, "eeg"))
        tables.append(pd.DataFrame({"recording": f"run{run}", "onset": onsets, "label": is_face}))
    return raws, pd.concat(tables, ignore_index=True).assign(duration=0.2)


def accuracy(raws, table, **settings):
    trials = mindcine.load(raws, table=table, **settings)
    model = mindcine.MindCine("light", decoder="ridge").fit(trials.train)
    return np.mean(trials.test.table.label == model.reconstruct(trials.test).labels)


def spoil(raws, rows):
    for name, onset in rows[["recording", "onset"]].to_numpy():
        raws[name]._data[:, onset * RATE :][:, :70] += 3e-3 * np.random.default_rng(onset).normal(
            size=(4, 70)
        )
    return raws


def test_the_default_window_covers_the_response():
    assert accuracy(*faces()) > 0.75 and accuracy(*faces(), after=0) < 0.65
    raws, table = faces(runs=2, trials=10)
    assert mindcine.load(raws, table=table, preset="paper").resolve().after == 0


def test_millivolts_in_one_training_trial_in_fifty_cost_only_those_trials():
    raws, table = faces(runs=3, trials=400)
    usual, spoilt = accuracy(raws, table.drop(table.index[:800:50])), spoil(raws, table[:800:50])
    assert abs(accuracy(spoilt, table) - usual) < 0.02
    assert accuracy(spoilt, table, artefacts=False) < usual - 0.04


def test_a_spoilt_trial_is_reported_and_leaves_its_neighbours_alone(caplog):
    raws, table = faces(runs=2)
    plain = mindcine.load(raws, table=table)
    trials = mindcine.load(spoil(raws, table.iloc[[20, 150]]), table=table)
    training = training_rows(trials.train, settings := trials.resolve())
    assert 21 not in set(training.seen.table.table_row) and "21" in training.notes["Artefacts"]

    change = clean_signals(trials.test, training.window, settings) - clean_signals(
        plain.test, training.window, settings
    )
    assert len(change) == 100 and np.delete(change.abs().numpy(), 50, axis=0)[..., :-12].max() < 3e-6
    assert "hold artefacts or missing values: row 151" in caplog.text


def test_folds_and_decoders_share_one_cleaning(monkeypatch):
    cleaned, cleaner = [], sensors.cleaner
    monkeypatch.setattr(sensors, "cleaner", lambda name, *rest: cleaned.append(name) or cleaner(name, *rest))
    raws, table = faces(trials=20)
    for fold in mindcine.load(raws, table=table).folds("all"):
        training = training_rows(fold.train, settings := fold.resolve())
        clean_signals(fold.test, training.window, settings).zero_()  # What is handed out is not what is kept.
        assert training.signals.flatten(1).any(1).all()
    assert sorted(cleaned) == list(raws)


def test_ready_trials_are_cleaned_alike_alone_and_together():
    volts = 1e-5 * np.random.default_rng(0).normal(size=(300, 4, 250)) + 1e-2
    trials = mindcine.load(volts, table={"label": ["a", "b"] * 150}, sampling_rate=250)
    training = training_rows(trials, settings := trials.resolve())
    alone = mindcine.load(volts[[7]], table={"label": ["b"]}, sampling_rate=250)
    assert np.allclose(clean_signals(alone, training.window, settings)[0], training.signals[7], atol=1e-11)
    assert wide_signals(alone, training.window, settings)[0].shape == (1, 4, 240)


def test_every_row_is_tested_once_whatever_the_subjects_groups():
    groups = {"a": ["x", "y", "z"], "b": ["first", "second"]}
    table = pd.DataFrame(
        [(subject, group) for subject in groups for group in groups[subject] for _ in range(4)]
    )
    table = table.set_axis(["subject", "group"], axis=1).assign(split="train")
    folds = mindcine.load(
        np.random.default_rng(0).normal(size=(20, 9)), table=table, modality="patterns"
    ).folds("all")
    assert [fold.test.table.group.unique().tolist() for fold in folds] == [
        ["x", "first"],
        ["y", "second"],
        ["z"],
    ]
    assert sorted(row for fold in folds for row in fold.test.table.table_row) == list(range(1, 21))

    raws, table = faces(runs=1, trials=20)
    overlapping = mindcine.load(
        raws, table=table.assign(duration=1.5, group=np.arange(20) // 10), split=False
    )
    with pytest.raises(mindcine.InputError, match="share samples"):
        overlapping.folds(2)


@pytest.mark.parametrize(
    ("modality", "types", "sizes"),
    [
        ("meg", ["mag", "grad", "grad"] * 2, [1e-13, 4e-12, 4e-12] * 2),
        ("ieeg", ["ecog"] * 3 + ["seeg"] * 3, [1e-4] * 6),
    ],
)
def test_other_sensors_run_from_start_to_report(modality, types, sizes, tmp_path):
    rng = np.random.default_rng(0)
    labels, fields = (
        np.concatenate([rng.permutation(40) % 2 for _ in range(3)]),
        rng.normal(size=(120, 6, 80)),
    )
    fields[labels == 1, 0, 20:40] += 3 * np.hanning(20)  # In the smallest type of sensor alone.
    epochs = mne.EpochsArray(fields * np.array(sizes)[:, None], mne.create_info(list("uvwxyz"), RATE, types))
    epochs.save(tmp_path / "study-epo.fif")
    table = {
        "recording": "study-epo.fif",
        "index": range(120),
        "label": labels,
        "group": np.arange(120) // 40,
    }
    pd.DataFrame(table).to_csv(tmp_path / "trials.csv", index=False)

    scores = mindcine.run(tmp_path, tmp_path / "run", preset="light")
    assert scores.decoded and scores["label_accuracy"].value > 0.9 and (tmp_path / "run/report.html").exists()
    assert (
        json.loads((tmp_path / "run/model/model.json").read_text())["layout"]["window"]["modality"]
        == modality
    )
    with pytest.raises(mindcine.InputError, match="These trials are EEG"):
        mindcine.load_model(tmp_path / "run").reconstruct(
            mindcine.load(1e-5 * fields, table=table, sampling_rate=RATE)
        )


def test_trials_are_known_again_in_averages_and_not_in_another_study():
    table = {"stimulus": ["a.png", "b.png"] * 6, "group": np.arange(12) // 4}
    ours, others = np.random.default_rng(0).normal(size=(2, 12, 30))
    marks = mindcine.load(ours, table=table, modality="patterns").train.marks

    def known(patterns, groups):
        trials = mindcine.load(
            patterns, table=table, modality="patterns", test_groups=groups, average_repeats=True
        )
        return trials.test.among(marks).tolist()

    assert known(ours, "1, 2") == [True, True]
    assert known(ours, "2") == known(others, "1, 2") == [False, False]


def without_components(raw):
    """What ICA leaves: the recording less two of its spatial patterns."""
    patterns = np.linalg.qr(np.random.default_rng(1).normal(size=(8, 2)))[0]
    return raw.apply_function(lambda volts: volts - patterns @ patterns.T @ volts, channel_wise=False)


def epoched(raw, onsets):
    events = np.c_[(raw.info["sfreq"] * onsets).astype(int), np.tile([0, 1], (len(onsets), 1))]
    return mne.Epochs(raw, events, tmin=-0.2, tmax=0.8, preload=True)


def noise(rng, seconds=40):
    volts = 1e-6 * lfilter([1], [1, -0.9], rng.normal(size=(8, seconds * RATE)))
    return mne.io.RawArray(volts, mne.create_info([*CAP, "Fz", "Oz", "P3", "P4"], RATE, "eeg"))


ONSETS = 6.0 + np.arange(30)
COPIES = {
    "minimum phase": lambda raw: raw.filter(0.5, 12, phase="minimum"),
    "a strong low-pass": lambda raw: raw.filter(None, 8),
    "channels in another order": lambda raw: raw.filter(1, 30).apply_function(
        lambda volts: volts[::-1], channel_wise=False
    ),
    "some channels, reordered": lambda raw: raw.reorder_channels(["P4", "O1", "Cz"]),
    "ICA": without_components,
    "cropped": lambda raw: raw.crop(3).filter(1, 30),
    "epochs, each z-scored": lambda raw: epoched(raw, ONSETS).apply_function(
        lambda volts: 1e-5 * zscore(volts, axis=-1), channel_wise=False
    ),
    "a whole pipeline": lambda raw: epoched(
        without_components(raw.filter(1, 30, phase="minimum")).set_eeg_reference().resample(80), ONSETS
    ),
}


@pytest.mark.parametrize("name", COPIES)
def test_a_processed_eeg_run_is_a_copy(name):
    raw = noise(np.random.default_rng(0))
    copy = COPIES[name](raw.copy())
    places = {"index": range(30)} if isinstance(copy, mne.BaseEpochs) else {"onset": ONSETS - copy.first_time}
    sides = {"raw": {"onset": ONSETS}, "clean": places}
    table = pd.concat(
        pd.DataFrame({"recording": side, "label": np.arange(30) % 5} | sides[side]) for side in sides
    )
    trials = mindcine.load({"raw": raw, "clean": copy}, table=table, duration=0.5)
    with pytest.raises(mindcine.InputError, match=r"clean \(.* and raw \("):
        require_no_copies(trials.train, trials.test)


@pytest.mark.parametrize("seconds", [0.05, 0.1, 0.2])
def test_trials_that_overlap_are_no_copies(seconds):
    rng = np.random.default_rng(0)
    volts = epoched(noise(rng), 1 + seconds * np.arange(150)).get_data()[rng.permutation(150)]
    table = {"recording": np.repeat(["a", "b"], 75), "label": rng.integers(20, size=150)}
    trials = mindcine.load({"a": volts[:75], "b": volts[75:]}, table=table, sampling_rate=RATE)
    assert trials.kind.copies(trials).empty


def smoothed(run):
    return gaussian_filter(run.reshape(-1, 4, 4, 4), (0, 1, 1, 1)).reshape(run.shape)


def denoised(run):
    confounds = np.c_[np.ones(80), np.random.default_rng(1).normal(size=(80, 12))]
    return run - confounds @ np.linalg.lstsq(confounds, run)[0]


RUNS = {
    "z-scored": zscore,
    "filtered and cropped": lambda run: sosfiltfilt(butter(4, 0.4, output="sos"), run, axis=0)[5:],
    "smoothed": smoothed,
    "smoothed, cropped and z-scored": lambda run: zscore(smoothed(run)[5:]),
    "confounds regressed out": denoised,
    "another run in the same order": None,
}


@pytest.mark.parametrize("process", RUNS.values(), ids=RUNS)
def test_a_processed_fmri_run_is_a_copy(process, tmp_path):
    rng = np.random.default_rng(0)
    response = 1000 + 50 * rng.normal(size=64) + 2 * rng.normal(size=(80, 64))
    runs = list(response + rng.normal(size=(3, 80, 64)))
    runs[1] = process(runs[0]) if process else runs[1]
    for number, run in enumerate(runs):
        nibabel.Nifti1Image(run.T.reshape(4, 4, 4, -1), np.eye(4)).to_filename(tmp_path / f"{number}.nii")
    (tmp_path / "trials.csv").write_text("recording,onset,duration\n0.nii,10,4\n1.nii,10,4\n2.nii,10,4")
    trials = mindcine.load(tmp_path, tr=2)
    if process:
        with pytest.raises(mindcine.InputError, match=r"1\.nii \(training .* 0\.nii \(training"):
            require_no_copies(trials.train, trials.test)
    else:
        assert trials.kind.copies(trials).empty


def test_one_ready_trial_stored_twice_is_a_copy():
    volts = 1e-5 * np.random.default_rng(0).normal(size=(3000, 2, 50))
    volts[2950] = 2 * volts[17]
    trials = mindcine.load(volts, table={"group": np.arange(3000) // 1000}, sampling_rate=RATE)
    with pytest.raises(mindcine.InputError, match=r"test row 2951\) .* \(training row 18\)"):
        require_no_copies(trials.train, trials.test)


def test_real_faces_has_one_run_twice_and_one_that_is_all_artefact(real_data):
    trials = mindcine.load(real_data / "faces")
    assert trials.kind.copies(trials).empty
    assert trials.test.table.group.unique().tolist() == ["run6", "run2", "run5"]
    twice = mindcine.load(real_data / "faces/with_duplicate.csv")
    with pytest.raises(mindcine.InputError, match=r"s3_run4\.edf .* eeg/s3_run2\.edf"):
        training_rows(twice.train, twice.resolve())


@pytest.mark.slow
def test_real_faces_is_decoded_as_well_with_one_training_trial_in_fifty_spoilt(real_data):
    table = mindcine.load(real_data / "faces").table.query("subject == '1'")
    raws = {
        name: mne.io.read_raw(real_data / "faces" / name, preload=True) for name in table.recording.unique()
    }
    table, rng, hits = table[["recording", "onset", "duration", "label"]], np.random.default_rng(0), []
    for run in raws:
        spoilt = {name: raw.copy() for name, raw in raws.items()}
        for name, onset in table[table.recording != run].iloc[::50, :2].to_numpy():
            part = spoilt[name]._data[:, round(onset * raws[name].info["sfreq"]) :][:, :150]
            part += 3e-3 * rng.normal(size=part.shape)
        studies = [mindcine.load(each, table=table, test_groups=run) for each in (raws, spoilt)]
        labels = [
            mindcine.MindCine("light").fit(each.train).reconstruct(each.test).labels for each in studies
        ]
        hits.append(np.equal(labels, table.label[table.recording == run].tolist()))
    clean, with_noise = np.hstack(hits).mean(1)
    print(f"clean {clean:.3f}, spoilt {with_noise:.3f}")
    assert clean > 0.6 and abs(clean - with_noise) < 0.02


def test_averaged_test_videos_are_counted_once():
    table = {
        "stimulus": [f"{row % 20}.png" for row in range(4020)],
        "group": np.minimum(np.arange(4020) // 20, 1),
    }
    patterns = np.random.default_rng(0).normal(size=(4020, 8))
    study = dict(table=table, modality="patterns", size="2000x2000")
    averaged, single = (mindcine.load(patterns, average_repeats=on, **study) for on in (True, False))
    assert len(training_rows(averaged.train, averaged.resolve()).seen) == 20
    with pytest.raises(mindcine.InputError, match="would take 48 GB"):
        training_rows(single.train, single.resolve())
