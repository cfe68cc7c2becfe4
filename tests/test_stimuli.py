"""Videos and pictures as cameras and editors save them. The plainer cases are in nbs/data/06_stimuli."""

from fractions import Fraction

import av
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import mindcine
from mindcine.data.stimuli import Clips, read_clips
from mindcine.datasets.inspection import inspect_study


def write_video(path, frames, milliseconds, rotation=0):
    options = {"movflags": "faststart"} if path.suffix == ".mp4" else {}
    with av.open(path, "w", options=options) as container:
        stream = container.add_stream("libx264", rate=25, options={"crf": "0"})
        stream.height, stream.width, stream.pix_fmt = *frames.shape[1:], "yuv444p"
        stream.codec_context.time_base = Fraction(1, 1000)
        if rotation:
            stream.set_display_rotation(rotation)
        for grey, time in zip(frames.astype(np.uint8), milliseconds, strict=True):
            frame = av.VideoFrame.from_ndarray(np.dstack([grey] * 3), format="rgb24")
            frame.pts, frame.time_base = int(time), Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def greys(path, times=(0,), size=(1, 1)):
    return next(read_clips(path, [np.array(times)], size))[1][..., 0].squeeze()


@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
def test_a_variable_rate_and_an_odd_size(suffix, tmp_path):
    frames = np.arange(0, 250, 50)[:, None, None] * np.ones((5, 7))
    path = write_video(tmp_path / f"a.{suffix}", frames, [500, 540, 580, 1500, 1600])
    assert greys(path, [0, 0.05, 0.5, 0.99, 1, 1.1]) == pytest.approx([0, 50, 100, 100, 150, 200], abs=2)


@pytest.mark.parametrize(("rotation", "corner"), [(-90, (0, 1)), (90, (1, 0)), (180, (1, 1))])
def test_a_phone_s_video_is_turned_upright(rotation, corner, tmp_path):
    frames = np.zeros((2, 16, 32))
    frames[:, :8, :16] = 255
    upright = greys(write_video(tmp_path / "a.mp4", frames, [0, 40], rotation), size=(2, 2))
    assert np.unravel_index(upright.argmax(), (2, 2)) == corner


def test_pictures_of_mixed_shapes_and_depths_give_the_same_frame(tmp_path):
    halves = np.array([[0.0, 0.8]])
    pictures = {
        "wide.png": (255 * halves.repeat(9, 0).repeat(80, 1)).astype(np.uint8),
        "tall.bmp": (255 * np.dstack([halves.repeat(333, 0).repeat(40, 1)] * 3)).astype(np.uint8),
        "deep.tif": (65535 * halves.repeat(7, 0).repeat(40, 1)).astype(np.uint16),
        "float.tif": halves.repeat(7, 0).repeat(40, 1).astype(np.float32),
    }
    for name, values in pictures.items():
        Image.fromarray(values).save(tmp_path / name)
    table = {"stimulus": [tmp_path / name for name in pictures]}
    clips = Clips(mindcine.load(np.zeros((4, 1, 9)), table=table, sampling_rate=9), np.zeros(1), (8, 6))
    for number in clips.of_trial:
        assert (clips[number][0, :, :3] == 0).all() and (clips[number][0, :, 5:] == 204).all()


def test_an_animated_png_moves(tmp_path):
    first, second = (Image.new("L", (4, 4), level) for level in (0, 200))
    first.save(tmp_path / "a.png", save_all=True, append_images=[second], duration=500)
    assert greys(tmp_path / "a.png", [0, 0.6]).tolist() == [0, 200]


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
