"""Pauses, other sensors and other formats, written here from each format's specification."""

import struct

import mne
import mne_bids
import numpy as np
import pandas as pd
import pytest
import scipy.io

import mindcine
from mindcine.core import errors
from mindcine.data.cleaning import choose_window, clean_signals
from mindcine.recordings.quality import in_bad_spans


@pytest.fixture(autouse=True)
def quiet():
    with mne.use_log_level("error"):
        yield


def loaded(file, columns, *rows, **settings):
    file.with_name("trials.csv").write_text(
        "\n".join([f"recording,{columns}", *(f"{file.name},{row}" for row in rows)])
    )
    return mindcine.load(file.parent, **settings)


def flagged(trials):
    [(_, recording, rows)] = trials.by_recording()
    return in_bad_spans(recording, rows, 0, 0).tolist()


def write_edf(path, starts, events, text=b"pic"):
    """Records of half a second at 100 Hz, whose values are their own times in hundredths of a second."""
    width, kind = (3, "BDF") if path.suffix == ".bdf" else (2, "EDF")
    fields = [
        ("X X X X", 80),
        ("Startdate X X X X", 80),
        ("01.01.20", 8),
        ("00.00.00", 8),
        (768, 8),
        (f"{kind}+D", 44),
    ]
    fields += [
        (len(starts), 8),
        (0.5, 8),
        (2, 4),
        ("Oz", 16),
        (f"{kind} Annotations", 16),
        ("", 160),
        ("uV", 16),
    ]
    fields += [(limit, 8) for limit in [-32768, -32768, 32767, 32767] * 2] + [
        ("", 160),
        (50, 8),
        (30, 8),
        ("", 64),
    ]
    data = (b"\xffBIOSEMI" if width == 3 else b"0       ") + "".join(
        str(v).ljust(n) for v, n in fields
    ).encode()
    for start in starts:
        data += b"".join((round(100 * (start - starts[0])) + n).to_bytes(width, "little") for n in range(50))
        marks = [b"+%g\x14%s\x14\0" % (at, text) for at in events if start <= at < start + 0.5]
        data += b"".join([b"+%g\x14\x14\0" % start, *marks]).ljust(30 * width, b"\0")
    path.write_bytes(data)
    return path


@pytest.mark.parametrize("suffix", ["edf", "bdf"])
def test_a_file_with_pauses_keeps_its_clock(suffix, tmp_path):
    starts = 0.25 + np.r_[0:4:0.5, 9.3:12:0.5, 40:44:0.5]
    file = write_edf(tmp_path / f"a.{suffix}", starts, events=[1.25, 3.75, 10.25, 42.25])
    trials = loaded(file, "event,duration", "pic,1")
    assert np.allclose(1e6 * trials.signals[:, 0], np.add.outer([100, 350, 1000, 4200], range(100)))
    assert flagged(trials) == [False, True, False, False]
    as_object = mindcine.load(mne.io.read_raw(file), table={"event": ["pic"], "duration": 1})
    assert np.array_equal(as_object.signals, trials.signals)
    with pytest.raises(mindcine.InputError, match=r"has pauses.*cropped"):
        mindcine.load(mne.io.read_raw(file).crop(1), table={"onset": [0], "duration": 1})


def test_annotations_in_latin_1(tmp_path):
    file = write_edf(tmp_path / "a.edf", np.arange(8) / 2, events=[1], text="café".encode("latin1"))
    assert loaded(file, "event,duration", "café,1").table.onset.tolist() == [1]


def write_brainvision(path, samples, rate, markers=""):
    np.arange(samples, dtype="<f4").tofile(path.with_suffix(".eeg"))
    common = f"[Common Infos]\nCodepage=UTF-8\nDataFile={path.stem}.eeg\n"
    path.with_suffix(".vmrk").write_text(
        f"Brain Vision Data Exchange Marker File, Version 1.0\n{common}[Marker Infos]\nMk1=New Segment,,1,1,0\n{markers}"
    )
    path.write_text(
        f"Brain Vision Data Exchange Header File Version 1.0\n{common}MarkerFile={path.stem}.vmrk\nDataFormat=BINARY\n"
        f"DataOrientation=MULTIPLEXED\nNumberOfChannels=1\nSamplingInterval={1e6 / rate:g}\n"
        "[Binary Infos]\nBinaryFormat=IEEE_FLOAT_32\n[Channel Infos]\nCh1=Oz,,1,uV\n"
    )
    return path


def test_a_trial_across_a_new_segment_is_flagged(tmp_path):
    (folder := tmp_path / "sub-1/eeg").mkdir(parents=True)
    file = write_brainvision(folder / "sub-1_task-a_eeg.vhdr", 1000, 100, "Mk2=New Segment,,451,1,0\n")
    assert flagged(loaded(file, "onset,duration", "3.5,1", "4,1", "4.5,1")) == [False, True, False]
    (tmp_path / "dataset_description.json").write_text("{}")
    (folder / "sub-1_task-a_events.tsv").write_text(
        "onset\tduration\ttrial_type\n-2\t1\tcat\n3\t1\tcat\n4\t1\tdog\n"
    )
    assert flagged(mindcine.load(tmp_path)) == [False, True]


@pytest.mark.parametrize("later_version", [False, True])
def test_things_eeg1_loads_as_it_is(later_version, tmp_path):
    (tmp_path / "dataset_description.json").write_text("{}")
    (tmp_path / "task-rsvp_eeg.json").write_text('{"SamplingFrequency": 1000, "PowerLineFrequency": 50}')
    events = pd.DataFrame(
        {"onset": [1000, 1100, 3000, 5000], "duration": 50, "blocksequencenumber": [0, 0, 1, -1]}
    )
    events = events.assign(
        object=["a", "b", "a", "-1"], stim=[f"stimuli\\{name}\\{name}_01s.jpg" for name in "abac"]
    )
    events = events.assign(sample=events.onset, onset=events.onset / 1000) if later_version else events
    for subject, rows in {"01": events[:3], "02": events.assign(isteststim=[0, 0, 0, 1])}.items():
        (folder := tmp_path / f"sub-{subject}/eeg").mkdir(parents=True)
        write_brainvision(folder / f"sub-{subject}_task-rsvp_eeg.vhdr", 6000, 1000)
        rows.to_csv(folder / f"sub-{subject}_task-rsvp_events.tsv", sep="\t", index=False)
    trials = mindcine.load(tmp_path)
    assert np.allclose(1e6 * trials.signals[3:, 0], np.add.outer([1000, 1100, 3000, 5000], range(50)))
    assert trials.test.table[["subject", "label", "stimulus"]].to_numpy().tolist() == [
        ["01", "a", "stimuli/a/a_01s.jpg"],
        ["02", "c", "stimuli/c/c_01s.jpg"],
    ]


@pytest.mark.parametrize("idle", [0xFF00, 0x10FF00, 0xFFF0])
def test_biosemi_s_unused_inputs_are_no_part_of_a_code(idle):
    status = np.full(1000, idle)
    status[200:210] += 10
    status[500:510] += 7
    raw = mne.io.RawArray([np.zeros(1000), status], mne.create_info(["Oz", "Status"], 100, ["eeg", "stim"]))
    assert mindcine.load(raw, table={"event": [10, 7], "duration": 1}).table.onset.tolist() == [2, 5]


@pytest.mark.parametrize(
    "other", ["Analog1", "LightSensor", "Mic", "X1", "POL DC01", "EEG 065", "E1", "Screen", "In 3"]
)
def test_other_inputs_on_a_known_cap_are_left_out(other):
    cap = ["Fz", "Cz", "EEG O1-Ref", "O2"]
    raw = mne.io.RawArray(np.zeros((5, 200)), mne.create_info([*cap, other], 100, "eeg"))
    assert mindcine.load(raw, table={"onset": [0], "duration": 1}).channels == ["Fz", "Cz", "O1", "O2"]


def test_meg_and_ieeg_in_bids(tmp_path):
    data = np.arange(4000.0).reshape(4, 1000) * 1e-13
    kinds = {"meg": ["mag", "grad", "ref_meg", "eeg"], "ieeg": ["ecog", "seeg", "seeg", "ecg"]}
    mne_bids.make_dataset_description(path=tmp_path, name="made up")
    for kind, types in kinds.items():
        raw = mne.io.RawArray(data, mne.create_info(["T1", "T2", "T3", "Oz"], 100, types))
        for session in "ab":
            path = mne_bids.BIDSPath(
                "01", session, "watch", datatype=kind, suffix=kind, root=tmp_path
            ).mkdir()
            raw.save(path.copy().update(extension=".fif").fpath, fmt="double")
            path.update(suffix="events", extension=".tsv").fpath.write_text(
                "onset\tduration\ttrial_type\n2\t1\tcat\n"
            )
    with pytest.raises(mindcine.InputError, match="Set modality to one of: meg, ieeg"):
        mindcine.load(tmp_path)
    for modality, picks in {"meg": [0, 1], "ieeg": [0, 1, 2], "eeg": [3]}.items():
        trials = mindcine.load(tmp_path, modality=modality)
        assert trials.channels == [raw.ch_names[pick] for pick in picks]
        assert np.array_equal(trials.signals[0], data[picks, 200:300]) and trials.table.session.tolist() == [
            "a",
            "b",
        ]


def test_epochs_that_start_after_the_stimulus():
    data = np.zeros((1, 1, 40))
    data[0, 0, 10] = 1e-5  # At 200 ms.
    trials = mindcine.load(
        mne.EpochsArray(data, mne.create_info(["Oz"], 100, "eeg"), tmin=0.1), table={"label": ["a"]}
    )
    settings = trials.resolve({"highpass": None, "lowpass": None, "resample": None})
    window = choose_window(trials, settings)
    assert trials.duration == 0.5 and clean_signals(trials, window, settings).argmax() - window.lead == 20


def xdf_stream(number, header, stamps, samples):
    def chunk(tag, content):
        return struct.pack("<BIHI", 4, len(content) + 6, tag, number) + content

    body = b"".join(
        struct.pack("<Bd", 8, stamp) + sample for stamp, sample in zip(stamps, samples, strict=True)
    )
    return chunk(2, f"<info>{header}</info>".encode()) + chunk(3, struct.pack("<BI", 4, len(stamps)) + body)


def test_xdf(tmp_path):
    def header(kind, channels, rate, values, described=""):
        return (
            f"<name>{kind}</name><type>{kind}</type><channel_count>{channels}</channel_count><nominal_srate>{rate}"
            f"</nominal_srate><channel_format>{values}</channel_format><desc><channels>{described}</channels></desc>"
        )

    count = np.delete(np.arange(2000), slice(500, 530))
    labels = "".join(
        f"<channel><label>{name}</label><type>{kind}</type></channel>"
        for name, kind in [("Oz", "EEG"), ("Pz", "AUX")]
    )
    streams = [
        xdf_stream(1, header("Gaze", 3, 10, "float32"), 90 + np.arange(50) / 10, [bytes(12)] * 50),
        xdf_stream(
            2,
            header("EEG", 2, 100, "float32", labels),
            100 + count / 100,
            [struct.pack("<2f", n, 0) for n in count],
        ),
        xdf_stream(3, header("Markers", 1, 0, "string"), [95, 102, 115], [b"\x01\x03cat"] * 3),
    ]
    (tmp_path / "a.xdf").write_bytes(b"XDF:" + b"".join(streams))
    trials = loaded(tmp_path / "a.xdf", "event,duration", "cat,1")
    assert trials.channels == ["Oz"] and np.allclose(
        1e6 * trials.signals[:, 0], np.add.outer([200, 1500], range(100))
    )


def test_a_continuous_fieldtrip_structure_in_microvolts(tmp_path):
    data = {"label": np.array(["O1", "O2"], object), "fsample": 100.0, "time": np.arange(500) / 100}
    scipy.io.savemat(tmp_path / "a.mat", {"data": data | {"trial": np.arange(1000.0).reshape(2, 500)}})
    assert np.allclose(loaded(tmp_path / "a.mat", "onset,duration", "1,1").signals[0, :, 0], [100e-6, 600e-6])


@pytest.mark.parametrize(
    ("name", "start", "library"),
    [("a.cnt", b"RF64", "antio"), ("a.dat", b"", "curryreader"), ("a.xdf", b"XDF:", "pyxdf")],
)
def test_a_missing_reader_is_named(name, start, library, tmp_path, monkeypatch):
    monkeypatch.setattr(errors, "find_spec", lambda module: None)
    (tmp_path / name).write_bytes(start)
    with pytest.raises(mindcine.InputError, match=rf"library {library}, from the extra mindcine\[formats\]"):
        loaded(tmp_path / name, "onset,duration", "0,1")


def test_an_unknown_format_is_not_called_damaged(tmp_path):
    (tmp_path / "a.nwb").touch()
    with pytest.raises(mindcine.InputError, match=r"format that is not read. Export it"):
        loaded(tmp_path / "a.nwb", "onset,duration", "0,1")


def test_a_dictionary_with_repeats(tmp_path, caplog):
    data = np.arange(6 * 2 * 3 * 20.0).reshape(6, 2, 3, 20)
    np.save(
        tmp_path / "a.npy", {"eeg": data, "ch_names": ["O1", "Oz", "O2"], "times": np.arange(-5, 15) / 50}
    )
    trials = loaded(tmp_path / "a.npy", "index", "4", modality="eeg")
    assert (trials.rate, trials.duration, trials.channels) == (50, 0.3, ["O1", "Oz", "O2"])
    assert np.array_equal(trials.signals[0], data[4].mean(0)) and "mean of 2 repeats" in caplog.text
