"""A run that is stopped, in any way and at any stage, ends as an unbroken one does."""

import json
import os
import re
import resource
import shutil
import signal
import traceback
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import mindcine
from mindcine.core import training
from mindcine.core.files import writing
from mindcine.core.store import Store, content_digest
from mindcine.runs.run import _reopened

# Each is a moment at which a file has been written and is about to take its place: the function
# that is writing it or else its name, and which such file it is.
MOMENTS = {
    "claiming the folder": ("run.json", 1),
    "preparing": ("fill_cache", 8),
    "training the decoder": ("train_and_refit", 3),
    "training the generator": ("_learn", 3),
    "saving the model": ("model", 1),
    "sampling": ("_refine", 2),
    "writing videos": ("0003.mp4", 1),
    "scoring": ("metrics.json", 1),
}


def at_moment(patch, moment, action):
    place, count = moment
    rename, store, seen = Path.replace, Store.save, []

    def arrive(path):
        if place in {path.name, *(frame.name for frame in traceback.extract_stack())}:
            seen.append(path)
            if len(seen) == count:
                action()

    def replace(draft, path):
        arrive(path)
        return rename(draft, path)

    def save(self, key, tensors):  # safetensors does its own renaming.
        with writing(path := self.path(key)):
            arrive(path)
        store(self, key, tensors)

    patch.setattr(Path, "replace", replace)
    patch.setattr(Store, "save", save)
    patch.setattr(training, "CHECKPOINT_SECONDS", 0)
    patch.setattr(training, "CHECKPOINT_SHARE", float("inf"))


def run_until_killed(moment, cache, study, out, settings):
    os.environ["MINDCINE_CACHE"] = str(cache)
    at_moment(pytest.MonkeyPatch(), moment, lambda: os.kill(os.getpid(), signal.SIGKILL))
    mindcine.run(study, out, **settings)


def contents(folder):
    """Every file and folder of a run, less timings, H.264's bytes, and warnings, which tell of a download or a stop."""
    found = {
        str(path.relative_to(folder)): path.is_file() and path.suffix != ".mp4" and path.read_bytes()
        for path in folder.rglob("*")
    }
    found["metrics.json"] = json.loads(found["metrics.json"]) | {"seconds": None, "warnings": None}
    found["run.json"] = json.loads(found["run.json"]) | {"fitted_in": None, "warnings": None}
    found["report.html"] = re.sub(
        rb'(?s)data:video/mp4[^>]*|<details id="warnings".*?</details>', b"", found["report.html"]
    )
    return {name: content_digest(content) for name, content in found.items()}


@pytest.fixture(scope="module")
def settings(quick):
    return quick | dict(epochs=4, generator_steps=20, generator_batch=3, sampling_steps=4)


@pytest.fixture(scope="module")
def unbroken(small_study, settings, tmp_path_factory):
    out = tmp_path_factory.mktemp("runs") / "unbroken"
    mindcine.run(small_study, out, **settings)
    return out


def test_one_run_survives_sigkill_again_and_again(unbroken, small_study, settings, in_new_process, tmp_path):
    out, cache = tmp_path / "run", os.environ["MINDCINE_CACHE"]
    for name in ("claiming the folder", "training the decoder", "training the generator", "sampling"):
        moment = MOMENTS[name]
        assert in_new_process(run_until_killed, moment, cache, small_study, out, settings) == -signal.SIGKILL
    mindcine.run(small_study, out, **settings)
    assert contents(out) == contents(unbroken)


@pytest.mark.slow
@pytest.mark.parametrize("name", MOMENTS)
def test_sigkill_gives_the_unbroken_result(
    name, unbroken, small_study, settings, in_new_process, invoke, tmp_path, monkeypatch
):
    if name == "preparing":
        monkeypatch.setenv("MINDCINE_CACHE", str(tmp_path / "cache"))
    arguments = MOMENTS[name], os.environ["MINDCINE_CACHE"], small_study, tmp_path / "run", settings
    assert in_new_process(run_until_killed, *arguments) == -signal.SIGKILL
    messages = invoke("run", small_study, "--out", tmp_path / "run", **settings).stderr
    assert contents(tmp_path / "run") == contents(unbroken)
    assert ("continuing after epoch 2" in messages) == name.startswith("training the")
    assert ("Preparing" in messages) == (list(MOMENTS).index(name) <= list(MOMENTS).index("saving the model"))


@pytest.mark.slow
def test_sigkill_with_a_foundation_model_fine_tuning_and_a_vae(
    stand_ins, small_study, command, in_new_process, tmp_path
):
    from stand_ins import in_use, write_foundation_model

    settings = stand_ins | dict(encoder="labram", encoder_model=write_foundation_model("labram", tmp_path))
    settings |= dict(epochs=4, lora_rank=2, generator_steps=8, generator_batch=6)
    settings = in_use(small_study, settings | dict(samples=1))
    mindcine.run(small_study, tmp_path / "unbroken", **settings)
    arguments = os.environ["MINDCINE_CACHE"], small_study, tmp_path / "run", settings
    for moment in [("train_and_refit", 3), ("_learn", 3)]:
        assert in_new_process(run_until_killed, moment, *arguments) == -signal.SIGKILL
    shutil.copytree(tmp_path / "run", tmp_path / "copy")
    assert in_new_process(run_until_killed, ("frames", 5), *arguments) == -signal.SIGKILL
    mindcine.run(small_study, tmp_path / "run", **settings)
    assert contents(tmp_path / "run") == contents(tmp_path / "unbroken")

    # An unrelated process, with other addresses and another hash seed, finds the same work.
    messages = command("run", small_study, "--out", tmp_path / "copy", **settings).stderr
    assert (
        "Semantic module: already trained" in messages and "Generator: continuing after epoch 2" in messages
    )
    assert contents(tmp_path / "copy") == contents(tmp_path / "unbroken")


def test_a_killed_cross_validation_continues(small_study, in_new_process, invoke, tmp_path):
    settings = dict(preset="light", size="12x12", generator="none", decoder="ridge", folds="all")
    mindcine.run(small_study, tmp_path / "unbroken", **settings)
    arguments = os.environ["MINDCINE_CACHE"], small_study, tmp_path / "run", settings
    assert in_new_process(run_until_killed, ("write_model", 2), *arguments) == -signal.SIGKILL
    assert invoke("run", small_study, "--out", tmp_path / "run", **settings).stderr.count("Preparing") == 2
    assert contents(tmp_path / "run") == contents(tmp_path / "unbroken")


def press_ctrl_c():
    raise KeyboardInterrupt  # Not the signal itself, which a test run in the background ignores.


def test_ctrl_c_a_full_disk_and_no_memory_each_leave_a_run_to_continue(
    unbroken, small_study, settings, invoke, tmp_path
):
    def attempt(status):
        return invoke("run", small_study, "--out", tmp_path / "run", status=status, **settings).stderr

    with pytest.MonkeyPatch.context() as patch:
        at_moment(patch, ("train_and_refit", 3), press_ctrl_c)
        assert "Give the same command again" in attempt(130)

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))  # Writes then fail part of the way.
    try:
        message = attempt(2)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "continuing after epoch 2" in message and "free some space" in message

    with pytest.MonkeyPatch.context() as patch:
        at_moment(patch, ("_learn", 3), lambda: torch.empty(2**60, dtype=torch.uint8))
        assert "Ran out of memory" in attempt(2)

    assert "Generator: continuing after epoch 2" in attempt(0)
    assert contents(tmp_path / "run") == contents(unbroken)


def test_a_saved_model_goes_on_with_the_settings_that_save_memory(unbroken):
    saved = mindcine.load_model(unbroken).settings
    smaller = saved.model_copy(update=dict(generator_batch=1, offload=True))  # Its generator cannot offload.
    assert _reopened(unbroken / "model", smaller).generator.settings.generator_batch == 1


def test_a_run_whose_loss_diverged_goes_on_at_a_lower_rate(unbroken, small_study, settings, invoke, tmp_path):
    arguments = "run", small_study, "--out", tmp_path / "run"
    message = invoke(*arguments, status=2, **settings, generator_learning_rate=1e30).stderr
    assert "not a number" in message and "Lower generator_learning_rate" in message
    assert "seed = 0 instead of 1" in invoke(*arguments, status=2, **settings, seed=1).stderr

    message = invoke(*arguments, **settings).stderr
    assert "had generator_learning_rate = 1e+30" in message and "module: already trained" in message
    assert (
        "had generator_learning_rate"
        in json.loads((tmp_path / "run/metrics.json").read_text())["warnings"][0]
    )
    assert contents(tmp_path / "run") == contents(unbroken)


def test_a_finished_run_is_reported_again_and_never_changed(
    unbroken, small_study, settings, invoke, tmp_path
):
    def stamps():
        return {path: path.stat().st_mtime_ns for path in unbroken.rglob("*")}

    before, moved = stamps(), shutil.copytree(small_study.parent, tmp_path / "moved")
    result = invoke("run", moved, "--out", unbroken, **settings)
    assert json.loads((unbroken / "metrics.json").read_text())["verdict"] in result.stdout

    def refusal(**changes):
        return invoke("run", moved, "--out", unbroken, status=2, **settings | changes).stderr

    assert "guidance = 2.5 instead of 3.0" in refusal(guidance=3)
    shutil.copy(moved / "block1.mp4", moved / "block2.mp4")
    assert "changed: the stimuli." in refusal()
    table = pd.read_csv(moved / "trials.csv")
    table.assign(label=np.roll(table.label, 1)).to_csv(moved / "trials.csv", index=False)
    assert "changed: the trial table" in refusal()
    assert stamps() == before
