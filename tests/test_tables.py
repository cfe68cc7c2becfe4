"""Trial tables and settings as people save them, and what `inspect` makes of their mistakes."""

import csv
import io
import json
import unicodedata

import mne
import numpy as np
import openpyxl
import pandas as pd
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

import mindcine
from mindcine.cli import main
from mindcine.core.errors import Problems
from mindcine.core.settings import read_settings, resolve_settings
from mindcine.data.stimuli import frame_times
from mindcine.data.table import read_table
from mindcine.datasets.inspection import inspect_study
from mindcine.datasets.studies import study_settings

seeded = settings(derandomize=True, deadline=None, max_examples=40, database=None)


def read(path):
    table = read_table(path, problems := Problems(path))
    problems.raise_any()
    return table


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("tables")


labels = st.sampled_from(["007", "NA", "nan", "None", "1e3", "TRUE", "=A1", "1,5", "recording"]) | st.text(
    "ab ,;\t\n\"'#\\é猫", min_size=1, max_size=8
).map(lambda text: f"x{text}x")
rows = st.lists(
    st.tuples(st.floats(0, 1e5), labels, st.sampled_from(["train", "test"])), min_size=1, max_size=5
)


@seeded
@given(rows, st.sampled_from(",;\t"), st.sampled_from(["\n", "\r\n"]), st.permutations(range(4)), st.data())
def test_a_table_reads_the_same_however_it_is_saved(scratch, rows, separator, line_end, order, data):
    def maybe():
        return data.draw(st.booleans())

    spell, comma, gaps = str.upper if maybe() else str.title, separator == ";" and maybe(), maybe()
    text = io.StringIO()
    quoting = csv.QUOTE_ALL if maybe() else csv.QUOTE_MINIMAL
    writer = csv.writer(text, delimiter=separator, lineterminator=line_end, quoting=quoting)
    title = [["My study, run 2"], []] * maybe()
    writer.writerows([*title, [spell(["recording", "onset", "label", "split"][i]) + " " for i in order]])
    for onset, label, split in rows:
        cells = ["eeg\\a.edf", repr(onset).replace(".", "," if comma else "."), label, f" {spell(split)} "]
        writer.writerows([[cells[i] for i in order], *[[""] * 4] * gaps])
    saved = unicodedata.normalize("NFD" if maybe() else "NFC", text.getvalue())
    (scratch / "trials.csv").write_bytes(saved.encode("utf-8-sig" if maybe() else "utf-8"))

    table = read(scratch / "trials.csv")
    assert list(zip(table.onset, table.label, table.split, strict=True)) == rows
    assert set(table.recording) == {"eeg/a.edf"}
    assert table.table_row.tolist() == [len(title) + 2 + i * (1 + gaps) for i in range(len(rows))]


@seeded
@given(st.text('a1.,;-e"\n\0 ', max_size=30), st.binary(max_size=2))
def test_any_text_gives_a_table_or_a_message(scratch, body, tail):
    (scratch / "trials.csv").write_bytes(f"recording,onset,index\n{body}".encode() + tail)
    try:
        table = read(scratch / "trials.csv")
    except mindcine.InputError as error:
        assert "trials.csv" in str(error)
    else:
        assert (table.onset.notna() | table["index"].notna()).all() and not (table.onset < 0).any()


@seeded
@given(
    st.sampled_from([100, 128, 250, 256, 499.7, 2048]),
    st.integers(0, 5000),
    st.lists(st.integers(0, 900), min_size=1, max_size=3, unique=True),
    st.integers(2, 100),
    st.sampled_from(["s", "ms", "samples"]),
)
def test_a_trial_starts_on_its_own_sample(rate, first, starts, length, unit):
    raw = mne.io.RawArray([np.arange(1000.0)], mne.create_info(["Oz"], rate, "eeg"), first, verbose="error")
    starts = [0, *starts, 1000 - length]
    onsets = np.array(starts) * {"s": 1 / rate, "ms": 1000 / rate, "samples": 1}[unit]
    table = {"onset": onsets.round(4), "duration": round(length / rate, 4)}
    assert np.array_equal(
        mindcine.load(raw, table=table, onset_unit=unit).signals[:, 0], np.add.outer(starts, range(length))
    )
    with pytest.raises(mindcine.InputError, match="row 1: past the end"):
        mindcine.load(raw, table={"onset": [(1001 - length) / rate], "duration": length / rate})


@seeded
@given(st.floats(0.01, 60), st.floats(0.1, 120))
def test_frames_start_with_the_trial_and_stay_inside_it(duration, fps):
    times = frame_times(duration, fps)
    assert times[0] == 0 and times[-1] < duration and np.allclose(np.diff(times), 1 / fps)
    assert len(times) == 1 or abs(len(times) - duration * fps) <= 0.5


def test_a_workbook_reads_as_it_is_shown(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Notes"])
    sheet = workbook.create_sheet()
    for row in [
        ["Pilot"],
        [],
        ["Recording", "Onset (s)", "Label"],
        ["a.edf", 0.5, 7],
        [],
        ["a.edf", 2, "NA"],
    ]:
        sheet.append(row)
    sheet["C4"].number_format = "000"
    workbook.save(tmp_path / "trials.xlsx")
    table = read(tmp_path / "trials.xlsx")
    assert table[["table_row", "onset", "label"]].to_numpy().tolist() == [[4, 0.5, "007"], [6, 2, "NA"]]


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
@pytest.mark.parametrize(
    ("name", "text"), [("trials.csv", "recording\tlabel\na\tcafé"), ("settings.ini", "subject = é")]
)
def test_other_encodings_are_named(name, text, encoding, tmp_path):
    (tmp_path / "trials.csv").write_text("recording,onset\na,1")
    (tmp_path / name).write_text(text, encoding=encoding)
    with pytest.raises(mindcine.InputError, match=rf"{name}, line \d is not UTF-8"):
        mindcine.load(tmp_path)


@pytest.mark.parametrize(("typed", "stored"), [("NFC", "NFD"), ("NFD", "NFC")])
def test_accents_in_file_names(typed, stored, study):
    folder = study.parent / unicodedata.normalize(stored, "données")
    folder.mkdir()
    for name in ("simulated5_raw.fif", "block5.mp4"):
        study.with_name(name).rename(folder / unicodedata.normalize(stored, f"é{name}"))
    text = study.read_text().replace("simulated5_raw", "données\\ésimulated5_raw")
    text = text.replace("block5.mp4", "données/éblock5.mp4").replace("block5,", "dernière,")
    study.write_text(unicodedata.normalize(typed, text), encoding="utf-8")
    summary = inspect_study(study, test_groups=unicodedata.normalize(stored, "dernière"))
    assert summary["problems"] == [] and summary["split"]["test"] == {"trials": 18, "groups": ["dernière"]}


def with_columns(recording="aabb", settings=None, **columns):
    data = {name: np.zeros((4, 1, 10)) for name in recording}
    table = {"recording": list(recording), "index": range(4), "duration": 1} | columns
    return mindcine.load(data, table=table, **settings or {}).table


@pytest.mark.parametrize(
    ("columns", "ours", "expected"),
    [
        *(
            ({name: ["test", "test", "Train", "training"]}, "split", ["test"] * 2 + ["train"] * 2)
            for name in ("spilt", "set", "Partition")
        ),
        ({"is_train": [0, 0, 1, 1]}, "split", ["test"] * 2 + ["train"] * 2),
        ({"set": list("AABB")}, "split", ["train"] * 2 + ["test"] * 2),
        ({"participant_id": list("xxyy"), "subj": [1, 1, 2, 2]}, "subject", list("xxyy")),
        *(
            ({name: [0, 2, 4, 6]}, "stimulus_onset", [0, 2, 4, 6])
            for name in ("stimulus_start", "stimlus_onset")
        ),
        ({"stimulus_offset": [2, 4, 6, 8]}, "stimulus_onset", [0] * 4),
        ({"recording": "aaaa", "run": [1, 1, 2, 2], "block": [1, 2, 1, 2]}, "group", list("1122")),
        ({"recording": "aaaa", "run": 1, "Block": [1, 1, 2, 3]}, "group", list("1123")),
        (
            {"recording": "aaaa", "ses": list("xxyy"), "run": [1, 2, 1, 1]},
            "group",
            ["session-x_run-1", "session-x_run-2"] + ["session-y_run-1"] * 2,
        ),
        ({"block": [1, 2, 1, 2]}, "group", list("aabb")),
        ({"run": [1, 1, "", ""], "session": 1}, "group", list("aabb")),
        ({"run": [1, 1, 2, 2], "settings": {"test_groups": "a"}}, "split", ["test"] * 2 + ["train"] * 2),
        (
            {"group": list("xyzz"), "run": [1, 1, 2, 2], "block": 5, "session": list("ppqq")},
            "group",
            list("xyzz"),
        ),
    ],
)
def test_columns_under_other_names(columns, ours, expected):
    assert with_columns(**columns)[ours].tolist() == expected


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        (
            {"set": ["train"] * 2 + ["test"] * 2, "fold": ["test"] * 2 + ["train"] * 2},
            "each of set, fold could be it",
        ),
        ({"partition": ["train", "val", "test", "test"]}, "row 2: split is 'val'"),
        ({"participant": list("xxyy"), "subj": list("xyxy")}, "each of participant, subj"),
        ({"stimulus_onset_ms": [0, 2000, 0, 2000]}, "in seconds as stimulus_onset"),
    ],
)
def test_ambiguous_columns_are_refused(columns, cause):
    with pytest.raises(mindcine.InputError, match=cause):
        with_columns(**columns)


def test_settings_as_people_type_them(tmp_path):
    path = tmp_path / "settings.ini"
    text = '\ufeff; mine\r[Video] # all\r\n  FPS: 6 # six\nsize = "8 \N{MULTIPLICATION SIGN} 4"\nunit = µV\nsubject = 007'
    path.write_bytes(text.encode())
    typed = resolve_settings(read_settings(path))
    assert (typed.fps, typed.size, typed.unit, typed.subject) == (6, (8, 4), "uV", "007")
    (tmp_path / "trials.csv").touch()
    path.rename(tmp_path / "Settings.INI").write_text("modality = EEG")
    assert resolve_settings(study_settings(tmp_path)).modality == "eeg"
    for text, cause in {
        "[DEFAULT] fps = 6": "line 1 is not KEY = VALUE",
        "fps = 2,5\nsize = 8": "fps = 2,5 is not valid.*\n.*size = 8 is not valid",
        "fsp = 1\nsise = 2": "'fsp'.*\n.*'sise'",
    }.items():
        path.write_text(text)
        with pytest.raises(mindcine.InputError, match=cause):
            resolve_settings(read_settings(path))


def inspected(study):
    result = CliRunner().invoke(main, ["inspect", str(study), "--json"])
    summary = json.loads(result.stdout)
    assert result.exit_code == (2 if summary["problems"] else 0)
    assert all(problem in result.stderr for problem in summary["problems"])
    return summary


def test_inspect_lists_every_problem_and_doubt(study):
    table = pd.read_csv(study, dtype=str)
    table.loc[0, "onset"], table.loc[1, "split"], table.loc[2, "duration"] = "soon", "trian", "-2"
    table.loc[3, "onset"], table.loc[4, "stimulus"], table.loc[5, "split"] = "9000", "gone.mp4", "test"
    table.loc[6, "label"], table.loc[80, "duration"] = table.label[6].upper(), "1"
    table.assign(subject_2="a").to_csv(study, index=False)
    study.with_name("simulated2_raw.fif").unlink()
    for name in ("simulated3_raw.fif", "block4.mp4"):
        whole = study.with_name(name).read_bytes()
        study.with_name(name).write_bytes(whole[: len(whole) // 2])

    summary = inspected(study)
    causes = [
        "row 2: onset is 'soon'",
        "row 4: duration is '-2'",
        "row 3: split is 'trian'",
        "simulated2_raw.fif",
        "simulated3_raw.fif cannot be read",
        "row 5: past the end",
        "'block1' lies on both sides",
        "row 82: duration is 1 s",
        "gone.mp4",
        "block4.mp4",
    ]
    for cause, problem in zip(causes, summary["problems"], strict=True):
        assert cause in problem
    assert "Did you mean 'subject'" in summary["warnings"][0] and "letter case" in summary["warnings"][1]
    assert "Doubtful" in CliRunner().invoke(main, ["inspect", str(study)]).stdout
    with pytest.raises(mindcine.InputError, match=r"(?s)'soon'.*'trian'.*simulated2.*simulated3.*both sides"):
        mindcine.load(study)


def test_inspect_gives_json_when_nothing_can_be_read(tmp_path):
    (tmp_path / "trials.csv").write_text(
        "recording,onset,duration,stimulus\na.edf,x,1,a.mp4\nb.edf,1,1,a.mp4"
    )
    assert len(inspected(tmp_path)["problems"]) == 4
    (tmp_path / "trials.csv").write_text("")
    assert "no column named" in inspected(tmp_path)["problems"][0]


def test_users_text_stays_text_and_steers_no_file(study, tmp_path):
    table = pd.read_csv(study, dtype=str)
    texts = ["../../escaped", "=1+1", "<b id=mine>", "007", "NA", "$a_$"]
    table["label"] = table.label.map(dict(zip(table.label.unique(), texts, strict=True)))
    table.assign(caption="<i id=mine>", group="../" + table.group).to_csv(study, index=False)
    before = set(tmp_path.rglob("*"))
    out = tmp_path / "results/run"
    mindcine.run(
        study, out, preset="light", size="8x8", decoder="ridge", generator="none", modules="perceptual"
    )

    assert all(path.is_relative_to(out) for path in set(tmp_path.rglob("*")) - before - {out.parent})
    assert set(pd.read_csv(out / "trials.csv", dtype=str, na_filter=False).label) == {"'=1+1", *texts} - {
        "=1+1"
    }
    page = (out / "report.html").read_text(encoding="utf-8")
    assert "<b id=mine>" not in page and "<i id=mine>" not in page
