"""Sweeps on a real one-node Slurm, which these tests start in a network namespace with only loopback.

Set MINDCINE_TEST_ALL_ROWS=1 to compare every row of both tables, which takes much longer.
"""

import getpass
import json
import os
import shutil
import subprocess
import sysconfig
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pytest
from conftest import command_line
from stand_ins import in_use, write_foundation_model

pytestmark = pytest.mark.slow

PATH = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"], "/usr/sbin", "/sbin"])
PROGRAMS = ["unshare", "nsenter", "ip", "munged", "slurmctld", "slurmd", "sbatch"]

# The node claims two GPUs, which are harmless devices, so that jobs can ask for them.
CONFIGURATION = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={folder}/munge.socket,cred_expire=10
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/slurmd.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
JobRequeue=0
KillWait=1
GresTypes=gpu
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2 RealMemory=64000 Gres=gpu:2
PartitionName=low Nodes=ALL Default=YES PriorityTier=1
PartitionName=high Nodes=ALL PriorityTier=2
"""

# Slurm resolves even 127.0.0.1 only on a machine that has another address, so loopback gets a second one.
START = """
ip link set lo up
ip address add 127.0.0.2/8 dev lo
hostname localhost
munged --foreground --force --key-file=munge.key --socket="$PWD/munge.socket" --pid-file=munge.pid --seed-file=munge.seed &
until [ -S munge.socket ]; do sleep 0.1; done
slurmctld -D &
slurmd -D &
touch started
wait
"""


def wait_until(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


class Cluster:
    """Runs commands inside the namespace of the process `pid`."""

    def __init__(self, pid, environment):
        user = ["--user", "--preserve-credentials"] if os.getuid() else []
        self.enter, self.environment = ["nsenter", f"--target={pid}", "--net", "--uts", *user], environment

    def start(self, *arguments, **settings):
        command = [*self.enter, *command_line(arguments, settings)]
        output = dict(stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        return subprocess.Popen(command, env=os.environ | self.environment, **output)

    def __call__(self, *arguments, status=0, **settings):
        process = self.start(*arguments, **settings)
        output = process.communicate()[0]
        assert process.returncode == status and "Traceback" not in output, output
        return output


@pytest.fixture(scope="module")
def slurm():
    if missing := [program for program in PROGRAMS if not shutil.which(program, path=PATH)]:
        pytest.skip(f"Not installed: {', '.join(missing)}")
    user = ["--map-current-user", "--keep-caps"] if os.getuid() else []
    unshare = ["unshare", *user, "--net", "--uts", "--pid", "--mount-proc", "--kill-child"]
    if subprocess.run([*unshare, "true"]).returncode:
        pytest.skip("This user may not make namespaces")
    with TemporaryDirectory() as name:  # A socket's path must be short.
        folder = Path(name)
        for directory in ("state", "spool"):
            (folder / directory).mkdir()
        (folder / "munge.key").touch(0o600)
        (folder / "munge.key").write_bytes(os.urandom(128))
        (folder / "slurm.conf").write_text(CONFIGURATION.format(user=getpass.getuser(), folder=folder))
        (folder / "gres.conf").write_text("Name=gpu File=/dev/zero\nName=gpu File=/dev/full\n")
        (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        environment = {"PATH": PATH, "SLURM_CONF": str(folder / "slurm.conf"), "GLOO_SOCKET_IFNAME": "lo"}
        environment["ACCELERATE_USE_CPU"] = "true"  # Or each job would refuse its GPU.
        node = subprocess.Popen([*unshare, "sh", "-ec", START], cwd=folder, env=os.environ | environment)
        try:
            wait_until((folder / "started").exists, 30)
            cluster = Cluster(node.pid, environment)
            assert [link["ifname"] for link in json.loads(cluster("ip", "-json", "link"))] == ["lo"]
            wait_until(lambda: "idle" in cluster.start("sinfo").communicate()[0], 60)
            yield cluster
        finally:
            node.kill()  # Every process of its namespace ends with it.
            node.wait()


@pytest.fixture(scope="module")
def settings(stand_ins, three_subjects):
    """Stand-ins for every model, and frames that are just large enough for the N-way scores."""
    return in_use(
        three_subjects,
        stand_ins | dict(size="64x64", fps=1, generator_batch=6, classifier_frames=2, samples=1),
    )


@pytest.mark.parametrize(("table", "row"), [("table1", "Text+Depth"), ("table2", "Gram")])
def test_slurm_gives_the_numbers_of_a_local_sweep(table, row, slurm, settings, three_subjects, tmp_path):
    every_row = os.environ.get("MINDCINE_TEST_ALL_ROWS")
    settings = settings | ({} if every_row else {"rows": row})
    if table == "table2":
        for encoder in ["biot", "labram", "eegpt", "cbramod", "gram"] if every_row else ["gram"]:
            settings[f"{encoder}.encoder_model"] = write_foundation_model(encoder, tmp_path)
    here, there = tmp_path / "local", tmp_path / "on $(slurm)"
    sweep = "env", "OMP_NUM_THREADS=1", "mindcine", "sweep", table, three_subjects, "--out"
    slurm(
        *sweep, there, "--cluster", "slurm", **settings, partition="low", time="00:30:00", memory="2G", cpus=1
    )
    slurm(*sweep, here, **settings)

    results = pd.read_csv(there / "results.csv")
    assert results.run.nunique() == (18 if every_row else 3) and set(results.status) == {"finished"}
    assert {"video_40way_paper", "frame_40way_paper", "ssim"} <= set(results.score)
    for name in [
        "results.csv",
        "summary.csv",
        "tables.tex",
        *(f"{run}/reconstructions.npy" for run in results.run),
    ]:
        assert (here / name).read_bytes() == (there / name).read_bytes()
    (script,) = (path.read_text() for path in there.glob("slurm/*_submission.sh"))
    assert all(
        f"#SBATCH --{flag}" in script
        for flag in ("array=0-", "partition=low", "time=30", "mem=2G", "gres=gpu:1")
    )
    assert row not in script and "random weights" in (there / "report.html").read_text()


def test_pre_emption_a_time_limit_a_lost_login_and_a_failed_job_on_two_gpus(
    slurm, settings, three_subjects, tmp_path
):
    study = shutil.copytree(three_subjects.parent, tmp_path / "study")
    (study / "2-simulated1_raw.fif").write_bytes(b"cut off")
    (tmp_path / "plan.ini").write_text("subjects = 1, 2\nlora_rank = 2\ngenerator_steps = 4\n[tuned]")
    out, first = tmp_path / "out", "tuned_subject-1_seed-0"
    sweep = "mindcine", "sweep", tmp_path / "plan.ini", study, "--out", out, "--cluster", "slurm"
    settings = in_use(three_subjects, settings | dict(size="24x16")) | dict(cpus=1, gpus=2)
    assert "invalid partition" in slurm(*sweep, status=2, **settings, partition="absent")

    with slurm.start(*sweep, **settings) as login:
        wait_until((out / "slurm/submitted.json").exists)
        login.kill()
    number = next(iter(json.loads((out / "slurm/submitted.json").read_text())))
    wait_until(lambda: any(out.glob(".work/*.safetensors")))
    slurm("srun", "--partition=high", "--cpus-per-task=2", "true")
    assert not (out / "runs" / first / "metrics.json").exists()
    assert "Restarts=1" in slurm("scontrol", "show", "job", number)

    log = out / "logs" / f"{first}.log"
    wait_until(lambda: "Continuing the run" in log.read_text())
    slurm("scancel", "--signal=USR2", number)  # Slurm's warning that time is nearly up.
    wait_until(lambda: "Restarts=2" in slurm("scontrol", "show", "job", number), 60)

    output = slurm(*sweep, status=1, **settings)
    assert "subject 1, seed 0: finished" in output and "2-simulated1_raw.fif" in output
    submitted = json.loads((out / "slurm/submitted.json").read_text())
    assert {task for task, job in submitted.items() if job["subject"] == "1"} == {number}
    assert "already trained" in log.read_text() and "in 2 processes" in log.read_text()
    assert np.load(out / "runs" / first / "reconstructions.npy").shape == (6, 2, 16, 24, 3)
