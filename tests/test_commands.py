import json
import subprocess
import sys

import av
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from mindcine.cli import main
from mindcine.core.settings import Settings, read_settings


def test_a_run_writes_the_documented_folder(finished_run, original_study):
    out, result = finished_run
    frames, table = np.load(out / "reconstructions.npy"), pd.read_csv(out / "trials.csv")
    metrics = json.loads((out / "metrics.json").read_text())

    assert (frames.shape, frames.dtype) == ((18, 6, 16, 24, 3), np.uint8)
    assert table.onset.tolist() == pd.read_csv(original_study).query("split == 'test'").onset.tolist()
    with av.open(out / table.video[5]) as video:
        played = np.stack([frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)])
    assert np.abs(played - frames.astype(int)).mean((1, 2, 3, 4)).argmin() == 5

    assert set(metrics["scores"]["pixel_r"]) == {"value", "low", "high", "null", "p"}
    assert metrics["scores"]["pixel_r"]["value"] == pytest.approx(table.pixel_r.mean())
    assert metrics["scores"]["label_accuracy"]["value"] == (table.label == table.predicted_label).mean()
    assert set(metrics["seconds"]) == {"prepare", "train", "generate", "evaluate"}
    assert len(metrics["baselines"]) == 10
    assert "under 64 pixels" in metrics["left_out"]["frame_2way"]
    assert metrics["verdict"] in result.stdout.splitlines()[-2]

    settings = read_settings(out / "settings.ini")
    assert set(settings) == set(Settings.model_fields)
    assert settings["reference"] == "average"


def test_reconstruct_gives_the_same_videos_without_stimuli(finished_run, command, study, tmp_path):
    for stimulus in study.parent.glob("*.mp4"):
        stimulus.unlink()
    study.with_name("settings.ini").unlink()
    command("reconstruct", finished_run[0] / "model", study, "--out", tmp_path / "again")
    before, after = (np.load(run / "reconstructions.npy") for run in (finished_run[0], tmp_path / "again"))
    assert np.array_equal(before, after)


def test_reconstruct_takes_every_row_of_a_table_with_no_split(finished_run, invoke, study, tmp_path):
    pd.read_csv(study)[["recording", "onset", "duration"]].iloc[::-1].to_csv(study, index=False)
    result = invoke("reconstruct", finished_run[0], study, "--out", tmp_path / "all")
    frames = np.load(tmp_path / "all/reconstructions.npy")
    assert len(frames) == 90
    assert np.array_equal(frames[:18][::-1], np.load(finished_run[0] / "reconstructions.npy"))
    assert "fitted on 72 of these trials" in result.stderr


def test_score_reads_a_run_s_videos(finished_run, invoke):
    videos = finished_run[0] / "videos"
    scores = json.loads(invoke("score", videos, videos, "--json").stdout)["scores"]
    assert scores["pixel_r"]["value"] == scores["ssim"]["value"] == pytest.approx(1)


def test_score_refuses_a_setting_that_is_not_of_scoring(invoke, tmp_path):
    assert "epochs would do nothing" in invoke("score", tmp_path, tmp_path, status=2, epochs=3).stderr


def test_help_loads_no_heavy_library():
    check = "import sys, mindcine.cli; sys.exit(bool({'torch', 'numpy', 'pandas'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0


def last_cell(column, value):
    def change(table):
        table.loc[len(table) - 1, column] = value
        return table

    return change


def unchanged(table):
    return table


@pytest.mark.parametrize(
    ("change", "setting", "message"),
    [
        (unchanged, "preset=lihgt", "Did you mean 'light'"),
        (unchanged, "lowpas=30", "Did you mean 'lowpass'"),
        (unchanged, "fps", "KEY=VALUE"),
        (unchanged, "size=0x64", "size = 0x64"),
        (unchanged, "encoder=mpl", "encoder = mpl"),
        (unchanged, "lora_rank=4", "would do nothing"),
        (unchanged, "channels=Oz, Nose", "no channel 'Nose'"),
        (unchanged, "test_groups=block9", "no group"),
        (unchanged, "image_model=./absent/model/folder", "cannot be downloaded"),
        (unchanged, "modality=fmri", "modality must agree"),
        (last_cell("stimulus", "gone.mp4"), "seed=0", "row 91: there is no stimulus"),
        (last_cell("stimulus_onset", "900"), "seed=0", "block5.mp4 ends at 36.000 s"),
        (last_cell("recording", "block1.mp4"), "seed=0", "block1.mp4 is in a format that is not read"),
        (last_cell("onset", "47750"), "seed=0", "not milliseconds"),
        (last_cell("duration", "1"), "seed=0", "row 91: duration is 1 s"),
        (last_cell("split", "train"), "seed=0", "'block5' lies on both sides"),
        (last_cell("recording", "simulated1_raw.fif"), "seed=0", "row 91 share samples with the training"),
        (last_cell("recording", "./simulated1_raw.fif"), "seed=0", "two names"),
        (lambda table: table.assign(split="train"), "seed=0", "no test rows"),
        (lambda table: table.drop(columns=["stimulus", "label"]), "seed=0", "no training row has a stimulus"),
        (lambda table: table.drop(columns="split").head(18), "seed=0", "one group"),
    ],
)
def test_a_mistake_is_named_before_any_training(change, setting, message, study, tmp_path, monkeypatch):
    monkeypatch.setattr("mindcine.decoders.mindcine.train_and_refit", None)
    change(pd.read_csv(study, dtype=str)).to_csv(study, index=False)
    arguments = ["run", str(study), "--out", str(tmp_path / "out"), "--preset", "light", "--set", setting]
    result = CliRunner().invoke(main, [*arguments, "--set", "frame_classifier="])
    assert result.exit_code == 2, result.exception
    assert message in result.stderr
    assert not (tmp_path / "out").exists()


def test_a_folder_with_the_user_s_files_is_left_alone(command, study):
    before = {path: path.read_bytes() for path in study.parent.iterdir()}
    result = command("run", study, "--out", study.parent, "--preset", "light", status=2)
    assert "not an empty folder" in result.stderr
    assert before == {path: path.read_bytes() for path in study.parent.iterdir()}
