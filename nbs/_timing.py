"""How the benchmarks measure, on Linux. Times are CPU seconds, which other work on a machine hardly changes."""

import os
import platform
import subprocess
import sysconfig
import time
import timeit
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np
import psutil
import torch


def product_seconds():
    "The time of one 2048x2048 float32 matrix product, which carries times from one machine to another."
    square = torch.randn(2048, 2048)
    seconds = np.median(timeit.repeat(lambda: square @ square, timer=time.process_time, number=1, repeat=15))
    print(
        f"{platform.machine()}, threads: {torch.get_num_threads()}. The product takes {seconds:.3f} CPU seconds."
    )
    return seconds


def _peak_gigabytes(process):
    return int(Path(f"/proc/{process}/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e9


@contextmanager
def measured():
    "The seconds that a block takes, and this process's peak memory in it."
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    cost, start = {}, time.process_time()
    yield cost
    cost.update(seconds=time.process_time() - start, GB=_peak_gigabytes("self"))


def command(*arguments, cache, program="mindcine"):
    "The same for a command in a new process, and the seconds until it first gives a verdict."
    line, start = [Path(sysconfig.get_path("scripts")) / program, *arguments], sum(os.times()[2:4])
    environment, cost = os.environ | {"MINDCINE_CACHE": str(cache)}, {}
    with TemporaryFile() as log, subprocess.Popen(line, env=environment, stdout=log, stderr=log) as process:
        while process.poll() is None:
            with suppress(IndexError):  # It has just ended.
                cost["GB"] = _peak_gigabytes(process.pid)
            if "to the verdict" not in cost and b"ecoded: " in os.pread(log.fileno(), 2**20, 0):
                cost["to the verdict"] = sum(psutil.Process(process.pid).cpu_times()[:2])
            time.sleep(0.05)
        assert process.returncode == 0, os.pread(log.fileno(), 2**20, 0).decode()[-2000:]
    return {"seconds": sum(os.times()[2:4]) - start} | cost
