"""Input past a stated limit is refused at once: one process gets all of it, with little memory and time."""

import json
import struct
import subprocess
import sys
import zipfile
import zlib

import numpy as np
import pytest
from PIL import Image

CAPPED = """
import json, resource, sys
from click.testing import CliRunner
import mindcine.datasets.inspection, mindcine.runs.run
from mindcine.cli import main

used = next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith("VmData"))
resource.setrlimit(resource.RLIMIT_DATA, (1024 * used + 2**30,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (int(resource.getrusage(resource.RUSAGE_SELF).ru_utime) + 60,) * 2)
results = [CliRunner().invoke(main, arguments) for arguments in json.loads(sys.argv[1])]
print(json.dumps([(result.exit_code, result.stderr + repr(result.exception)) for result in results]))
"""


def write_claiming_png(path, side):
    Image.new("L", (1, 1)).save(path)
    data = bytearray(path.read_bytes())
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    path.write_bytes(data)


@pytest.mark.skipif(sys.platform != "linux", reason="The caps are Linux's")
def test_what_is_too_large_is_refused_at_once(study):
    folder, text = study.parent, study.read_text()
    (folder / "long.csv").write_text("recording,onset\n" + "a,1\n" * 2_000_001)
    (folder / "wide.csv").write_text("recording," + ",".join(map(str, range(1000))) + "\na")
    with (folder / "heavy.csv").open("wb") as file:
        file.truncate(10**10)
    with (
        zipfile.ZipFile(folder / "packed.xlsx", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("xl/sharedStrings.xml", "w") as member,
    ):
        for _ in range(51):
            member.write(bytes(10**7))
    np.lib.format.open_memmap(folder / "vast.npy", "w+", np.int16, (100_000, 100, 1000))
    (folder / "array.csv").write_text("recording,index,duration\nvast.npy,0,1")
    write_claiming_png(folder / "vast.png", 10_000)
    (folder / "vast.y4m").write_text("YUV4MPEG2 W9000 H9000 F25:1 C420\nFRAME\n")
    for name in ("png", "y4m"):
        (folder / f"{name}.csv").write_text(text.replace("block5.mp4", f"vast.{name}"))

    cases = [
        ("long.csv", "seed=0", "the limit is 2,000,000"),
        ("wide.csv", "seed=0", "the limit is 1,000"),
        ("heavy.csv", "seed=0", "the limit is 500,000,000"),
        ("packed.xlsx", "seed=0", "when it is unpacked"),
        ("array.csv", "modality=eeg", "the limit is 32 GB"),
        ("png.csv", "seed=0", "10000x10000 frame"),
        ("y4m.csv", "seed=0", "9000x9000 frame"),
        ("trials.csv", "size=5000x64", "4096"),
        ("trials.csv", "fps=1000 duration=10.5 test_groups=block1", "the limit is 10,000"),
        ("trials.csv", "fps=60 size=4096x4096", "The reconstructions would take 109 GB"),
    ]
    (folder / "first.csv").write_text(
        "\n".join(line for line in text.splitlines() if ",1.0," in line or "onset" in line)
    )
    commands = []
    for name, assignments, _ in cases:
        table = "first.csv" if "duration" in assignments else name
        settings = [f"--set={assignment}" for assignment in assignments.split()]
        commands.append(
            ["run", str(folder / table), "--out", str(folder / "out"), "--preset=light", *settings]
        )
        commands[-1] += ["--set=modules=perceptual", "--set=generator=none", "--set=frame_classifier="]
    process = subprocess.run(
        [sys.executable, "-c", CAPPED, json.dumps(commands)], capture_output=True, text=True
    )
    (folder / "vast.npy").unlink()
    (folder / "heavy.csv").unlink()

    assert process.returncode == 0, process.stderr
    for (_, _, cause), (status, message) in zip(cases, json.loads(process.stdout), strict=True):
        assert status == 2 and cause in message, message
    assert not (folder / "out").exists()
