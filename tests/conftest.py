import gc
import itertools
import multiprocessing
import os
import pickle
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import mne
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from filelock import FileLock

from mindcine.cli import main
from mindcine.data.examples import write_scenes


def pytest_configure():
    gc.set_threshold(
        50_000
    )  # As the command does, so that imports are not searched for garbage again and again.
    # The README installs without bytecode. If none is kept, each of a dozen processes compiles PyTorch anew.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    sys.dont_write_bytecode = False


def pytest_xdist_setupnodes():
    """Workers get one thread each, or they would fight over the cores. They inherit this before importing torch."""
    os.environ.update(dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1"))


def command_line(arguments, settings):
    assignments = [part for key, value in settings.items() for part in ("--set", f"{key}={value}")]
    return [*map(str, arguments), *assignments]


@pytest.fixture(scope="session")
def common_folder(tmp_path_factory, worker_id):
    """A temporary folder that all the workers of this session have in common."""
    own = tmp_path_factory.getbasetemp()
    return own if worker_id == "master" else own.parent


@pytest.fixture(scope="session", autouse=True)
def own_cache(common_folder):
    """Tests neither read nor fill the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MINDCINE_CACHE", str(common_folder / "cache"))
        yield


@pytest.fixture(scope="session")
def real_data():
    if not (folder := os.environ.get("MINDCINE_TEST_DATA")):
        pytest.skip("MINDCINE_TEST_DATA is not set")
    return Path(folder).absolute()


@pytest.fixture(scope="session")
def chromium():
    """The path of the browser."""
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not on the PATH")
    return program


@pytest.fixture(scope="session")
def command():
    """Runs the installed command in a new process, with keywords as settings."""
    program = shutil.which("mindcine", path=sysconfig.get_path("scripts"))

    def run(*arguments, status=0, **settings):
        result = subprocess.run([program, *command_line(arguments, settings)], capture_output=True, text=True)
        assert result.returncode == status, result.stderr
        assert "Traceback" not in result.stderr
        return result

    return run


@pytest.fixture(scope="session")
def quick():
    """Settings for the whole path, with diffusion, in a few seconds."""
    return dict(preset="light", size="24x16", epochs=8, generator_steps=30, generator_width=32)


@pytest.fixture(scope="session")
def original_study(tmp_path_factory):
    return write_scenes(tmp_path_factory.mktemp("studies") / "scenes", blocks=5, trials=18)


@pytest.fixture
def study(original_study, tmp_path):
    """The table of a small simulated study, which the test may change."""
    return shutil.copytree(original_study.parent, tmp_path / "study") / "trials.csv"


@pytest.fixture(scope="session")
def finished_run(command, quick, original_study, common_folder):
    """The folder and output of one run with every control, and with windows that reach past the stimulus."""
    out, output = common_folder / "finished_run", common_folder / "finished_run.pickle"
    cleaning = dict(before=0.2, after=0.3, baseline="-0.2, 0", notch=50, reference="average")
    with FileLock(output.with_suffix(".lock")):  # Whichever worker comes first makes it.
        if not output.exists():
            result = command("run", original_study, "--out", out, extra_controls=True, **quick, **cleaning)
            output.write_bytes(pickle.dumps(result))
    return out, pickle.loads(output.read_bytes())


@pytest.fixture(scope="session")
def invoke():
    """Runs the command in this process, with keywords as settings."""

    def run(*arguments, status=0, **settings):
        result = CliRunner().invoke(main, command_line(arguments, settings), catch_exceptions=False)
        assert result.exit_code == status, result.output
        assert "Traceback" not in result.stderr
        return result

    return run


@pytest.fixture(scope="session")
def in_new_process():
    """Calls a function in a process that has only imported mindcine, and returns its exit code."""
    import torch  # Slow to import.

    # A process that was forked after importing diffusers cannot use a real card.
    context = multiprocessing.get_context("spawn" if torch.cuda.is_available() else "forkserver")
    context.set_forkserver_preload(
        ["mindcine.runs.run", "mindcine.models.backbones", "diffusers.models.attention", "pytest"]
    )

    def call(function, *arguments):
        process = context.Process(target=function, args=arguments)
        process.start()
        process.join()
        return process.exitcode

    return call


@pytest.fixture(scope="session")
def small_study(tmp_path_factory):
    """The least that a whole run needs: twelve simulated trials to train on and six to test."""
    return write_scenes(tmp_path_factory.mktemp("studies") / "small", blocks=3, trials=6)


@pytest.fixture(scope="session")
def three_subjects(small_study, tmp_path_factory):
    """The small study for subjects 1, 2 and 3, who each have noise of their own."""
    folder = shutil.copytree(small_study.parent, tmp_path_factory.mktemp("studies") / "three")
    table, rng = pd.read_csv(small_study), np.random.default_rng(0)
    for name, subject in itertools.product(table.recording.unique(), "123"):
        raw = mne.io.read_raw(folder / name, preload=True, verbose="error")
        raw.apply_function(lambda signal: signal + rng.normal(0, signal.std() / 2, len(signal)))
        raw.save(folder / f"{subject}-{name}", verbose="error")
    tables = [table.assign(subject=subject, recording=f"{subject}-" + table.recording) for subject in "123"]
    pd.concat(tables).to_csv(folder / "trials.csv", index=False)
    return folder / "trials.csv"


@pytest.fixture(scope="session")
def stand_ins(tmp_path_factory):
    """Settings for the standard preset on tiny models with random weights."""
    from stand_ins import write_stand_ins  # Slow to import.

    sizes = dict(width=16, spatial_filters=4, mlp_widths=16, predictor_widths=16, size="24x16")
    return write_stand_ins(tmp_path_factory.mktemp("stand_ins")) | sizes | dict(epochs=2, sampling_steps=2)
