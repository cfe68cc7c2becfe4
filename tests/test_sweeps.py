"""Whole sweeps on this machine, on three small simulated subjects."""

import os
import shutil
import signal
import threading
import time

import numpy as np
import pandas as pd
import psutil
import pytest
from playwright.sync_api import expect, sync_playwright

import mindcine
from mindcine.core.settings import OWN_SETTINGS
from mindcine.decoders.ridge import RidgeDecoder
from mindcine.metrics.scores import OWN, OwnScore
from mindcine.parts import DECODERS

FORMULA, ESCAPE = r"=1+1 <img src=x onerror=alert(1)> \input{x} $(touch made) | 5%", "../../outside"


@pytest.fixture(scope="module")
def swept(three_subjects, quick, invoke, tmp_path_factory):
    """A sweep with awkward names, in which one subject's recording is cut off."""
    folder = tmp_path_factory.mktemp("sweep")
    study = shutil.copytree(three_subjects.parent, folder / "study") / "trials.csv"
    table = pd.read_csv(study, dtype=str)
    table.assign(subject=table.subject.replace({"1": ESCAPE, "2": "007"})).to_csv(study, index=False)
    study.with_name("3-simulated2_raw.fif").write_bytes(b"cut off")
    (folder / "plan.ini").write_text(f"[Full]\n[{FORMULA}]\nmodalities = text\n")

    def sweep(*more, status, **changes):
        settings = quick | dict(epochs=2, sampling_steps=2) | changes
        return invoke(
            "sweep", folder / "plan.ini", study, "--out", folder / "out", *more, status=status, **settings
        )

    assert "6 jobs" in sweep("--dry-run", status=0).stdout and not (folder / "out").exists()
    return folder / "out", sweep, sweep(status=1)


def test_a_failed_job_is_listed_and_marked_and_the_rest_finish(swept):
    out, _, result = swept
    results = pd.read_csv(out / "results.csv", dtype={"subject": str})
    failed = results[results.status == "failed"]
    assert failed.subject.tolist() == ["3", "3"] and failed.cause.str.contains("3-simulated2_raw.fif").all()
    assert "Failed: [Full, subject 3, seed 0]" in result.stdout and "3-simulated2_raw.fif" in result.stdout
    assert {"decoded", "confound"} <= set(results) and "Not decoded" in result.stdout
    assert all("(2 of 3)" in (out / name).read_text() for name in ("tables.md", "tables.tex", "report.html"))

    summary = pd.read_csv(out / "summary.csv").set_index(["row", "score"])
    assert summary["mean"]["Full", "ssim"] == pytest.approx(
        results.query("row == 'Full' and score == 'ssim'").value.mean()
    )


def test_common_work_is_done_once_and_changes_nothing(swept, quick, tmp_path):
    out = swept[0]
    logs = {run.name: (out / "logs" / f"{run.name}.log").read_text() for run in (out / "runs").iterdir()}
    assert sum("Generator: already trained" in log for log in logs.values()) == 3
    assert sum("Perceptual module: already trained" in log for log in logs.values()) == 2
    assert not any("Semantic module: already trained" in log for log in logs.values())

    (last,) = out.glob("runs/1-1-img*subject-007*")
    settings = quick | dict(epochs=2, sampling_steps=2, modalities="text", subject="007")
    mindcine.run(out.with_name("study"), tmp_path / "alone", **settings)
    for name in ("reconstructions.npy", "model/weights.safetensors"):
        assert (last / name).read_bytes() == (tmp_path / "alone" / name).read_bytes()


def test_names_stay_text_and_inside_the_folder(swept):
    out = swept[0]
    assert {path.name for path in out.parent.iterdir()} == {"out", "plan.ini", "study"}
    assert len(list(out.glob("runs/*/metrics.json"))) == 4
    for name in ("results.csv", "summary.csv"):
        assert set(pd.read_csv(out / name).row) == {"Full", f"'{FORMULA}"}
    assert r"\input" not in (out / "tables.tex").read_text()
    assert r"\<img" in (markdown := (out / "tables.md").read_text()) and " <img" not in markdown


def test_the_page_in_a_browser(chromium, swept):
    with sync_playwright() as playwright:
        page, requests = playwright.chromium.launch(executable_path=chromium).new_page(), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto((swept[0] / "report.html").as_uri())
        assert len(requests) == 1 and "4 of 6 jobs finished" in page.inner_text("#verdict")
        assert page.locator("tr.row td:first-child").all_inner_texts()[:2] == ["Full", FORMULA]
        assert page.locator("img:not([src^='data:'])").count() == 0
        page.get_by_text("Each run's report").click()
        page.get_by_text(f"Full, subject {ESCAPE}").click()
        expect(page.locator("video")).to_have_count(6 + 4 + 4)  # At random, the best and the worst.


def test_a_folder_of_other_runs_is_refused(swept, invoke):
    out, sweep, _ = swept
    assert "epochs = 2 instead of 3" in sweep(status=2, epochs=3).stderr
    assert "not in this plan" in sweep(status=2, rows="Full").stderr
    assert "Unknown setting 'cluster'" in sweep(status=2, cluster="slurm").stderr
    assert "without --cluster slurm" in sweep(status=2, partition="gpu").stderr
    study = out.with_name("study")
    assert "not an empty folder" in invoke("sweep", "table1", study, "--out", study, status=2).stderr


def test_a_sweep_in_which_no_job_can_start_writes_nothing(three_subjects, invoke, tmp_path):
    arguments = "sweep", "table2", three_subjects, "--out", tmp_path / "out", "--preset", "light"
    assert "base.pth" in invoke(*arguments, status=2, rows="gram", size="16x16").stderr
    assert not (tmp_path / "out").exists()


def test_a_job_is_sent_the_user_s_own_part_and_can_cross_validate(small_study, tmp_path, monkeypatch):
    class Constant(RidgeDecoder):
        def latents(self, signals):
            return super().latents(signals) * self.settings.gain

    monkeypatch.setitem(DECODERS["eeg"], "mine", Constant)
    monkeypatch.setitem(OWN_SETTINGS, "gain", 1.0)
    monkeypatch.setitem(OWN, "mine", OwnScore(lambda made, true: float(made.shape == true.shape), "Alike"))
    (tmp_path / "plan.ini").write_text("decoder = mine\ngain = 0\nfolds = all")
    result = mindcine.sweep(
        tmp_path / "plan.ini", small_study, tmp_path / "out", preset="light", size="8x8", generator="none"
    )
    assert not result.failures and "| mine |" in (tmp_path / "out/tables.md").read_text()
    (frames,) = map(np.load, tmp_path.glob("out/runs/*/reconstructions.npy"))
    assert len(frames) == 18 and len(np.unique(frames, axis=0)) == 3  # Each fold's mean.


def signal_once_begun(send, record):
    def watch():
        while not record.exists():
            time.sleep(0.01)
        send()

    threading.Thread(target=watch, daemon=True).start()


@pytest.fixture
def terminal():
    """Ctrl-C interrupts, as in a terminal. A test run that a script put in the background would ignore it."""
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, inherited)


@pytest.mark.slow
@pytest.mark.usefixtures("terminal")
def test_a_sweep_outlives_a_killed_worker_and_continues_after_ctrl_c(three_subjects, invoke, tmp_path):
    (tmp_path / "plan.ini").write_text("decoder = ridge\ngenerator = none\n[a]")
    runs = tmp_path / "out/runs"

    def sweep(status):
        return invoke(
            "sweep",
            tmp_path / "plan.ini",
            three_subjects,
            "--out",
            runs.parent,
            status=status,
            preset="light",
            size="24x16",
        )

    def workers():
        return [
            child
            for child in psutil.Process().children()
            if "mindcine.sweeps.jobs" in " ".join(child.cmdline())
        ]

    signal_once_begun(lambda: os.kill(os.getpid(), signal.SIGINT), runs / "a_subject-1_seed-0/run.json")
    assert "same command again" in sweep(130).stderr and not workers()

    signal_once_begun(lambda: workers()[0].kill(), runs / "a_subject-2_seed-0/run.json")
    assert "[a, subject 2, seed 0]\n  Its process was killed" in sweep(1).stdout
    before = {path: path.stat().st_mtime_ns for path in runs.glob("*/metrics.json")}
    assert len(before) == 2

    assert "of which 2 are finished" in sweep(0).stderr
    assert all(path.stat().st_mtime_ns == stamp for path, stamp in before.items())
    assert not list(runs.parent.rglob(".*"))


@pytest.mark.slow
def test_workers_side_by_side_share_work_and_agree_with_one(swept, quick, tmp_path, monkeypatch):
    out = swept[0]
    monkeypatch.setattr("mindcine.sweeps.jobs.gpu_slots", lambda: [{"CUDA_VISIBLE_DEVICES": ""}] * 2)
    monkeypatch.setenv("MINDCINE_CACHE", str(tmp_path / "cache"))
    settings = quick | dict(epochs=2, sampling_steps=2)
    mindcine.sweep(out.with_name("plan.ini"), out.with_name("study"), tmp_path / "out", **settings)
    logs = [log.read_text() for log in tmp_path.glob("out/logs/*.log")]
    assert sum("Generator: already trained" in log for log in logs) == 3
    assert np.array_equal(
        *(pd.read_csv(folder / "results.csv").value.dropna() for folder in (out, tmp_path / "out"))
    )
