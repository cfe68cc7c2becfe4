"""fMRI as labs hold it, on real events and BData files."""

import json
import shutil

import nibabel
import numpy as np
import pandas as pd
import pytest

import mindcine
from mindcine.recordings.fmri import entities


def as_bids(source, folder, volumes):
    """The real events and sidecars, beside runs whose one voxel counts its volumes."""
    for file in source.iterdir():
        parts = entities(file)
        place = (
            folder / f"sub-{parts['subject']}/ses-{parts['session']}/func" if "subject" in parts else folder
        )
        place.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, place / file.name)
        if file.name.endswith("_events.tsv"):
            image = nibabel.Nifti1Image(np.arange(volumes, dtype=np.float32).reshape(1, 1, 1, -1), np.eye(4))
            image.to_filename(place / file.name.replace("events.tsv", "bold.nii.gz"))
    return folder


def test_mind_captioning(real_data, tmp_path):
    folder = as_bids(real_data / "formats/fmri/ds005191_mindcaptioning", tmp_path, volumes=900)
    with pytest.raises(mindcine.InputError, match="do not say which are trials"):
        mindcine.load(folder)
    with pytest.raises(mindcine.InputError, match="match both"):
        mindcine.load(folder, seen_events="trial_type=2", imagined_events="task=testImagery & trial_type=2")
    trials = mindcine.load(
        folder,
        seen_events="task=*Perception & trial_type=2, task=testImagery & trial_type=3",
        imagined_events="task=testImagery & trial_type=2",
        seen_label="{stimID}",
        imagined_label="{imageryID}",
        stimulus_file="videos/{stimID:04}.mp4",
    )
    recall = trials[trials.table.group.str.contains("Imagery")]
    assert recall.table.condition.tolist() == ["imagined", "seen"] * 12
    assert recall.table.label[::2].tolist() == recall.table.label[1::2].tolist()
    assert recall.table.stimulus[:2].tolist() == ["", "videos/0071.mp4"]
    assert recall[0].signals.ravel().tolist() == list(range(39 + 4, 39 + 4 + 12))
    assert set(trials.table.condition[~trials.table.group.str.contains("Imagery")]) == {"seen"}


def test_generic_object_decoding(real_data, tmp_path):
    folder = as_bids(real_data / "formats/fmri/ds001246_god", tmp_path, volumes=220)
    events = dict(seen_events="event_type=stimulus", imagined_events="event_type=imagery")
    trials = mindcine.load(folder, seen_label="{category_name}", delay=3, **events)
    table = trials.table
    assert table.condition.value_counts().to_dict() == {"seen": 110, "imagined": 25}
    assert set(table.label[table.condition == "imagined"]) <= set(
        table.label[table.group.str.contains("perceptionTest")]
    )
    assert (table.label[0], trials[0].signals.ravel().tolist()) == ("n02690373", [13, 14, 15, 16, 17])


@pytest.mark.parametrize(("name", "labels"), [("sample_vmap.h5", "label-0"), ("sample_vmap_nomap.h5", "")])
def test_bdpy_s_own_files(name, labels, real_data):
    trials = mindcine.load(real_data / "formats/fmri/bdpy" / name)
    assert trials.signals.shape == (8, 10, 1)
    assert trials.table.label[:3].tolist() == [labels + number for number in "134"]


def test_haxby_gives_class_scores_and_no_video(real_data, command, tmp_path):
    summary = json.loads(command("inspect", real_data / "haxby", "--json").stdout)
    assert (summary["trials"], summary["tr"], len(summary["classes"])) == (96, 2.5, 8)

    command("run", real_data / "haxby", "--out", tmp_path / "run", mask="mask.nii.gz", delay=0)
    metrics, table = (
        json.loads((tmp_path / "run/metrics.json").read_text()),
        pd.read_csv(tmp_path / "run/trials.csv"),
    )
    assert metrics["decoded"] and list(metrics["scores"]) == ["label_accuracy"]
    assert not (tmp_path / "run/reconstructions.npy").exists()

    again = mindcine.load_model(tmp_path / "run")
    assert again.reconstruct(mindcine.load(real_data / "haxby", mask="mask.nii.gz").test).labels == list(
        table.predicted_label
    )
    with pytest.raises(mindcine.InputError, match="has 800 voxels, and the training data has 530"):
        again.reconstruct(mindcine.load(real_data / "haxby").test)
