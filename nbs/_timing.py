"""How the benchmarks measure time and memory, on Linux."""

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
import torch


def product_seconds():
    "The time of one 2048x2048 float32 matrix product, which carries times from one machine to another."
    square = torch.randn(2048, 2048)
    seconds = np.median(timeit.repeat(lambda: square @ square, number=1, repeat=15))
    print(f"{os.cpu_count()} {platform.machine()} cores; the product takes {seconds:.3f} s")
    return seconds


def _peak_gigabytes(process):
    return int(Path(f"/proc/{process}/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e9


@contextmanager
def measured():
    "The seconds that a block takes, and this process's peak memory in it."
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    cost, start = {}, time.perf_counter()
    yield cost
    cost.update(seconds=time.perf_counter() - start, GB=_peak_gigabytes("self"))


def command(*arguments, cache, program="mindcine"):
    "The same for a command in a new process, and the seconds until it first gives a verdict."
    line, start = [Path(sysconfig.get_path("scripts")) / program, *arguments], time.perf_counter()
    environment, cost = os.environ | {"MINDCINE_CACHE": str(cache)}, {}
    with TemporaryFile() as log, subprocess.Popen(line, env=environment, stdout=log, stderr=log) as process:
        while process.poll() is None:
            with suppress(IndexError):  # It has just ended.
                cost["GB"] = _peak_gigabytes(process.pid)
            if "to the verdict" not in cost and b"ecoded: " in os.pread(log.fileno(), 2**20, 0):
                cost["to the verdict"] = time.perf_counter() - start
            time.sleep(0.02)
        assert process.returncode == 0, os.pread(log.fileno(), 2**20, 0).decode()[-2000:]
    return {"seconds": time.perf_counter() - start} | cost
