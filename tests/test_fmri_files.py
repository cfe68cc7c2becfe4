"""fMRI as labs hold it, on real events and BData files."""

import json
import shutil

import nibabel
import numpy as np
import pandas as pd
import pytest

import mindcine
from mindcine.datasets.inspection import inspect_study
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


def test_haxby_gives_class_scores_and_no_video(real_data, invoke, tmp_path):
    summary = json.loads(invoke("inspect", real_data / "haxby", "--json").stdout)
    assert (summary["trials"], summary["tr"], len(summary["classes"])) == (96, 2.5, 8)

    invoke("run", real_data / "haxby", "--out", tmp_path / "run", mask="mask.nii.gz", delay=0)
    metrics, table = (
        json.loads((tmp_path / "run/metrics.json").read_text()),
        pd.read_csv(tmp_path / "run/trials.csv"),
    )
    assert metrics["decoded"] and list(metrics["scores"]) == ["label_accuracy", "label_auc"]
    assert not (tmp_path / "run/reconstructions.npy").exists()

    again = mindcine.load_model(tmp_path / "run")
    assert again.reconstruct(mindcine.load(real_data / "haxby", mask="mask.nii.gz").test).labels == list(
        table.predicted_label
    )
    with pytest.raises(mindcine.InputError, match="has 800 voxels, and the training data has 530"):
        again.reconstruct(mindcine.load(real_data / "haxby").test)


EVENTS = "onset\tduration\ttrial_type\n"


def write_run(folder, name, events, sidecar=None, voxels=2):
    """A run of 30 volumes in a BIDS folder, with a TR of 2 s in its header. Each voxel counts the volumes."""
    (folder / "dataset_description.json").write_text("{}")
    (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
    values, parts = (
        np.arange(30, dtype=np.float32) + 100 * np.arange(voxels, dtype=np.float32)[:, None],
        entities(path),
    )
    if name.endswith(".gii"):
        image = nibabel.GiftiImage(darrays=[nibabel.gifti.GiftiDataArray(volume) for volume in values.T])
    elif name.endswith(".dtseries.nii"):
        places = nibabel.cifti2.BrainModelAxis.from_surface(range(voxels), 9, "CortexLeft")
        image = nibabel.Cifti2Image(values.T, (nibabel.cifti2.SeriesAxis(0, 2, 30), places))
    else:
        image = nibabel.Nifti1Image(values[:, None, None], np.eye(4))
        image.header.set_zooms((1, 1, 1, 2))
        image.header.set_xyzt_units("mm", "sec")
    image.to_filename(path)
    if sidecar:
        path.with_name(path.name.split(".")[0] + ".json").write_text(json.dumps(sidecar))
    (raw := folder / f"sub-{parts['subject']}/func").mkdir(parents=True, exist_ok=True)
    (raw / f"sub-{parts['subject']}_task-a_run-0{parts['run']}_events.tsv").write_text(EVENTS + events)
    return image


RUN = "sub-1/func/sub-1_task-a_run-1_bold.nii"
IN_PAIRS = [6 * (number // 2) + 2 * (number % 2) for number in range(30)]


@pytest.mark.parametrize(
    ("sidecar", "events", "volumes"),
    [
        ({"VolumeTiming": IN_PAIRS}, "8\t4\tcat\n80\t4\tdog\n", [[4, 5], [28, 29]]),
        ({"RepetitionTime": 2, "StartTime": 0.96}, "7.5\t2\tcat\n8\t2\tdog\n", [[5], [6]]),
        ({"RepetitionTime": 2}, "4\t0\tcat\n20\t0.0\tdog\n", [[4], [12]]),
        (None, "-20\t4\tcat\n-2\t4\tcat\nn/a\t4\tcat\n6\t4\tdog\n", [[1, 2], [5, 6]]),
    ],
    ids=["VolumeTiming", "StartTime", "impulses", "negative and unknown onsets"],
)
def test_valid_bids_timing(sidecar, events, volumes, tmp_path):
    write_run(tmp_path, RUN, events, sidecar)
    assert mindcine.load(tmp_path).signals[:, 0].tolist() == volumes


def test_a_mistake_is_named_by_its_own_events_file(tmp_path):
    write_run(tmp_path, RUN, "4\t2\tcat\n")
    write_run(tmp_path, RUN.replace("run-1", "run-2"), "0\t4\trest\n\n4\tlong\tcat\n")
    with pytest.raises(
        mindcine.InputError, match=r"row 4 of sub-1/func/sub-1_task-a_run-02_events.tsv: duration is 'long'"
    ):
        mindcine.load(tmp_path)
    assert mindcine.load(tmp_path, duration=2).table.duration.tolist() == [2, 2]


def test_fmriprep_s_surfaces(tmp_path):
    start, events = "derivatives/sub-1/func/sub-1_task-a_run-1", "4\t2\tcat\n"
    write_run(tmp_path, f"{start}_hemi-L_space-fsaverage_bold.func.gii", events, {"RepetitionTime": 2})
    write_run(tmp_path, f"{start}_hemi-R_space-fsaverage_bold.func.gii", events, voxels=3)
    assert mindcine.load(tmp_path, bold_files="derivatives/**/*.gii").signals.ravel().tolist() == [
        4,
        104,
        4,
        104,
        204,
    ]

    places = write_run(tmp_path, f"{start}_space-fsLR_bold.dtseries.nii", events, voxels=3).header.get_axis(1)
    for name, axis in {"mask": places, "other": places[::-1]}.items():
        mask = nibabel.Cifti2Image(np.array([[0.0, 1, 1]]), (nibabel.cifti2.ScalarAxis(["V1"]), axis))
        mask.to_filename(tmp_path / f"{name}.dscalar.nii")
    cifti = {"bold_files": "derivatives/**/*.dtseries.nii"}
    assert mindcine.load(tmp_path, mask="mask.dscalar.nii", **cifti).signals.ravel().tolist() == [104, 204]
    with pytest.raises(mindcine.InputError, match="not on the grid"):
        mindcine.load(tmp_path, mask="other.dscalar.nii", **cifti)


def test_glmsingle_s_betas(tmp_path):
    betas = np.arange(24.0).reshape(2, 2, 1, 6)
    np.save(
        tmp_path / "TYPED.npy",
        {"R2run": np.zeros((2, 2, 1, 3)), "betasmd": betas, "pcnum": 2, "xvaltrend": None},
    )
    nibabel.Nifti1Image(np.eye(2)[..., None], np.eye(4)).to_filename(tmp_path / "mask.nii")
    (tmp_path / "trials.csv").write_text("recording,index\nTYPED.npy,5")
    assert mindcine.load(tmp_path, modality="fmri").signals.ravel().tolist() == [5, 11, 17, 23]
    assert mindcine.load(tmp_path, modality="fmri", mask="mask.nii").signals.ravel().tolist() == [5, 23]


def test_inspect_says_to_pick_one_of_several_subjects(tmp_path):
    for subject, run in np.ndindex(2, 2):
        name = f"sub-{subject}/func/sub-{subject}_task-a_run-{run + 1}_bold.nii"
        write_run(tmp_path, name, "4\t2\tcat\n", voxels=2 + subject)
    [problem] = inspect_study(tmp_path)["problems"]
    assert "subject=0" in problem and "mindcine sweep" in problem
