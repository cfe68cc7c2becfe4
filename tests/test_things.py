"""THINGS-EEG2 in each form of its download, on files whose values are their own positions."""

import pickle
import shutil

import numpy as np
import pytest
from PIL import Image

import mindcine
from mindcine.data.cleaning import choose_window, clean_signals
from mindcine.data.stimuli import Clips
from mindcine.datasets.studies import subjects_of

SIDES = {
    "train": ("training", 6, 2, 4),
    "test": ("test", 3, 1, 5),
}  # Concepts, pictures of each, and repeats.


def positions(side, samples):
    _, concepts, each, repeats = SIDES[side]
    shape = (concepts * each, repeats, 17, samples)
    return np.arange(np.prod(shape), dtype=float).reshape(shape) + 1e6 * (side == "test")


def write_download(folder, eeg, images, atm):
    """A picture's grey level is ten times its number. With metadata, that is not the order of the names."""
    metadata, names = (
        {},
        [
            "Pz",
            "P3",
            "P7",
            "O1",
            "Oz",
            "O2",
            "P4",
            "P8",
            "P1",
            "P5",
            "PO7",
            "PO3",
            "POz",
            "PO4",
            "PO8",
            "P6",
            "P2",
        ],
    )
    (folder / eeg).mkdir(parents=True)
    for side, (word, concepts, each, _) in SIDES.items():
        pairs = [
            (f"{n + 1:05}_{side}_thing{n}", f"picture_{k}.png") for n in range(concepts) for k in range(each)
        ]
        pairs = pairs if atm else pairs[::-1]
        metadata[f"{side}_img_concepts"], metadata[f"{side}_img_files"] = map(list, zip(*pairs, strict=True))
        for number, (concept, file) in enumerate(pairs):
            (place := folder / images / f"{word}_images" / concept).mkdir(parents=True, exist_ok=True)
            Image.new("L", (4, 4), 10 * number).save(place / file)
        times = np.arange(-50, 250) / 250 if atm else np.arange(-20, 80) / 100
        saved = {
            "preprocessed_eeg_data": positions(side, 250 if atm else 100),
            "ch_names": names,
            "times": times,
        }
        with (folder / eeg / f"preprocessed_eeg_{word}.npy").open("wb") as file:
            pickle.dump(saved, file, protocol=4) if atm else np.save(file, saved)
    if not atm:
        np.save(folder / images / "image_metadata.npy", metadata)
    return folder


@pytest.mark.parametrize("average", [True, False])
@pytest.mark.parametrize(
    ("eeg", "images", "atm"),
    [
        ("preprocessed_data/sub-01", "image_set", False),
        ("eeg_dataset/preprocessed_data/sub-01__63_channels/sub-01", ".", False),
        ("Preprocessed_data_250Hz/sub-01", "images_set", True),
    ],
)
def test_every_trial_has_its_own_picture_and_samples(eeg, images, atm, average, tmp_path):
    settings = {} if average else {"average_repeats": False}
    trials = mindcine.load(write_download(tmp_path, eeg, images, atm), subject=1, **settings)
    window = choose_window(trials.train, trials.resolve())
    assert window.rate == (250 if atm else 100) and window.samples - window.lead >= 0.5 * window.rate
    order, start = [trials.channels.index(name) for name in window.channels], (0 if atm else 20) - window.lead
    for side, part in {"train": trials.train, "test": trials.test}.items():
        data = positions(side, 250 if atm else 100)
        numbers = np.arange(len(data)).repeat(1 if average else data.shape[1])
        expected = data.mean(1) if average else data.reshape(-1, *data.shape[2:])
        assert np.array_equal(part.signals, expected)
        cleaned = clean_signals(part, window, trials.resolve({"artefacts": False}))
        assert np.array_equal(cleaned, expected[:, order, start : start + window.samples])
        clips = Clips(part, np.zeros(1), (1, 1))
        assert [clips[number].max() for number in clips.of_trial] == (10 * numbers).tolist()
        assert all(f"_{row.label}/" in row.stimulus for row in part.table.itertuples())


def test_one_of_several_releases_must_be_chosen(tmp_path):
    write_download(tmp_path, "small/sub-01", "image_set", atm=False)
    for copy in ("small/sub-02", "large/sub-01"):
        shutil.copytree(tmp_path / "small/sub-01", tmp_path / copy)
    with pytest.raises(mindcine.InputError, match=r"large/sub-01, small/sub-01. Set eeg_folder"):
        mindcine.load(tmp_path)
    assert subjects_of(tmp_path, eeg_folder="small") == ["01", "02"]
    (tmp_path / "image_set/image_metadata.npy").unlink()
    next(tmp_path.glob("image_set/test_images/*/*.png")).unlink()
    with pytest.raises(mindcine.InputError, match="responses to 3 pictures, and the image set has 2"):
        mindcine.load(tmp_path, eeg_folder="large")
