"""Videos and pictures as cameras and editors save them. The plainer cases are in nbs/data/05_stimuli."""

from fractions import Fraction

import av
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import mindcine
from mindcine.data.stimuli import Clips, read_clips
from mindcine.datasets.inspection import inspect_study


def write_video(path, frames, milliseconds, rotation=0, mirrored=False):
    options = {"movflags": "faststart"} if path.suffix == ".mp4" else {}
    with av.open(path, "w", options=options) as container:
        stream = container.add_stream("libx264", rate=25, options={"crf": "0"})
        stream.cctx.height, stream.cctx.width, stream.cctx.pix_fmt = *frames.shape[1:], "yuv444p"
        stream.cctx.time_base = Fraction(1, 1000)
        if rotation or mirrored:
            stream.set_display_rotation(rotation, hflip=mirrored)
        for grey, time in zip(frames.astype(np.uint8), milliseconds, strict=True):
            frame = av.VideoFrame.from_ndarray(np.dstack([grey] * 3), format="rgb24")
            frame.pts, frame.time_base = int(time), Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def test_a_title_that_is_not_utf8_does_not_matter(tmp_path):
    path = write_video(tmp_path / "a.mp4", np.full((2, 8, 8), 90), [0, 40])
    assert b"Lavf" in path.read_bytes() and b"VideoHandler" in path.read_bytes()
    path.write_bytes(
        path.read_bytes().replace(b"Lavf", b"L\xe9vf").replace(b"VideoHandler", b"Vid\xe9oHandler")
    )
    assert np.ravel(greys(path)) == pytest.approx(90, abs=2)


def greys(path, times=(0,), size=(1, 1)):
    return next(read_clips(path, [np.array(times)], size))[1][..., 0].squeeze()


@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
def test_a_variable_rate_and_an_odd_size(suffix, tmp_path):
    frames = np.arange(0, 250, 50)[:, None, None] * np.ones((5, 7))
    path = write_video(tmp_path / f"a.{suffix}", frames, [500, 540, 580, 1500, 1600])
    assert greys(path, [0, 0.05, 0.5, 0.99, 1, 1.1]) == pytest.approx([0, 50, 100, 100, 150, 200], abs=2)


@pytest.mark.parametrize(
    ("rotation", "mirrored", "corner"),
    [
        (-90, False, (0, 1)),
        (90, False, (1, 0)),
        (180, False, (1, 1)),
        (0, True, (0, 1)),
        (180, True, (1, 0)),
        (90, True, (1, 1)),
        (-90, True, (0, 0)),
    ],
)
def test_a_phone_s_video_is_turned_upright(rotation, mirrored, corner, tmp_path):
    frames = np.zeros((2, 16, 32))
    frames[:, :8, :16] = 255
    upright = greys(write_video(tmp_path / "a.mp4", frames, [0, 40], rotation, mirrored), size=(2, 2))
    assert np.unravel_index(upright.argmax(), (2, 2)) == corner


def test_pictures_of_mixed_shapes_and_depths_give_the_same_frame(tmp_path):
    halves = np.array([[0.0, 0.8]])
    pictures = {
        "wide.png": (255 * halves.repeat(9, 0).repeat(80, 1)).astype(np.uint8),
        "tall.bmp": (255 * np.dstack([halves.repeat(333, 0).repeat(40, 1)] * 3)).astype(np.uint8),
        "deep.tif": (65535 * halves.repeat(7, 0).repeat(40, 1)).astype(np.uint16),
        "bytes in 32 bits.tif": (255 * halves.repeat(7, 0).repeat(40, 1)).astype(np.int32),
        "16 bits in 32.tif": (65535 * halves.repeat(7, 0).repeat(40, 1)).astype(np.int32),
        "grey.pgm": (255 * halves.repeat(7, 0).repeat(40, 1)).astype(np.uint8),
        "deep.pgm": (65535 * halves.repeat(7, 0).repeat(40, 1)).astype(np.uint16),
        "colour.ppm": (255 * np.dstack([halves.repeat(7, 0).repeat(40, 1)] * 3)).astype(np.uint8),
        "float.tif": halves.repeat(7, 0).repeat(40, 1).astype(np.float32),
    }
    for name, values in pictures.items():
        Image.fromarray(values).save(tmp_path / name)
    table = {"stimulus": [tmp_path / name for name in pictures]}
    clips = Clips(mindcine.load(np.zeros((9, 1, 9)), table=table, sampling_rate=9), np.arange(2), (8, 6))
    for number in clips.of_trial:
        assert (clips[number][0, :, :3] == 0).all() and (clips[number][0, :, 5:] == 204).all()


@pytest.mark.parametrize("suffix", ["png", "webp", "avif"])
def test_an_animated_picture_moves(suffix, tmp_path):
    first, *others = (Image.new("RGB", (16, 16), (level,) * 3) for level in (0, 200, 100))
    first.save(
        path := tmp_path / f"a.{suffix}", save_all=True, append_images=others, duration=[500, 200, 300]
    )
    assert greys(path, [0, 0.45, 0.6, 0.75]) == pytest.approx([0, 0, 200, 100], abs=3)
    with pytest.raises(mindcine.InputError, match=r"ends at 1\.0"):
        greys(path, [1.1])


def test_a_jfif_is_a_still_picture(tmp_path):
    Image.new("L", (8, 8), 200).save(tmp_path / "a.jfif")
    assert greys(tmp_path / "a.jfif", [0, 5]).tolist() == [200, 200]


@pytest.mark.parametrize(
    ("size", "tag", "planes"),
    [((1280, 720), 2, (63, 102, 240)), ((64, 48), 2, (81, 90, 240)), ((1280, 720), 5, (81, 90, 240))],
    ids=["untagged HD", "untagged SD", "HD tagged as BT.601"],
)
def test_red_is_red_under_the_matrix_that_a_player_uses(size, tag, planes, tmp_path):
    with av.open(tmp_path / "a.mp4", "w") as container:
        stream = container.add_stream("libx264", rate=25, options={"crf": "0", "preset": "ultrafast"})
        stream.cctx.width, stream.cctx.height, stream.cctx.pix_fmt = *size, "yuv444p"
        stream.cctx.colorspace = tag
        values = np.uint8(planes)[:, None, None] * np.ones(size[::-1], np.uint8)
        frame = av.VideoFrame.from_ndarray(values, format="yuv444p")
        frame.colorspace = tag
        container.mux([*stream.encode(frame), *stream.encode()])
    [(_, clip)] = read_clips(tmp_path / "a.mp4", [np.zeros(1)], (1, 1))
    assert clip.ravel().tolist() == pytest.approx([255, 0, 0], abs=2)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.jpg"])
def test_a_file_that_is_cut_off_is_named(name, tmp_path):
    path, frames = tmp_path / name, np.random.default_rng(0).integers(0, 256, (25, 64, 64), np.uint8)
    if name == "a.jpg":
        Image.fromarray(frames[0]).save(path)
    else:
        write_video(path, frames, 40 * np.arange(25))
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(mindcine.InputError, match=name):
        greys(path, [0, 0.9])


def test_a_clip_that_is_shorter_than_its_trial_is_named(study):
    write_video(study.with_name("short.mp4"), np.zeros((30, 8, 8)), 40 * np.arange(30))
    table = pd.read_csv(study)
    table.loc[3, ["stimulus", "stimulus_onset"]] = "short.mp4", 0
    table.to_csv(study, index=False)
    [problem] = inspect_study(study, fps=3)["problems"]
    assert "row 5" in problem and "short.mp4 ends at 1.2" in problem
    [warning] = inspect_study(study, fps=1)["warnings"]
    assert "short.mp4 ends before its trial does, in row 5" in warning
