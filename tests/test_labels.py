"""The labeller through the public interface, on simulated EEG with labels alone."""

import mne
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import mindcine
from mindcine.data.simulation import SimulatedBrain

CAP = mne.channels.make_standard_montage("biosemi16")
GREY = np.full((5, 6, 6, 3), 127.5)


def recorded(count, snr, frequency=None, seed=0, rows=0):
    """One-second epochs of three classes, whose responses are evoked or else induced at `frequency`."""
    brain, kinds = (
        SimulatedBrain(3, seed, cap=CAP),
        np.random.default_rng([seed, rows]).permutation(count) % 3,
    )
    brain.rng, evoked = (
        np.random.default_rng([seed, rows]),
        [brain.response(GREY, 12, k)[:, :200] for k in range(3)],
    )
    responses = [brain.induced(kind, 1, frequency) if frequency else evoked[kind] for kind in kinds]
    volts = brain.record(responses, np.arange(count) * 1.0, snr).get_data(stop=200 * count)
    table = pd.DataFrame({"label": np.array(list("abc"))[kinds], "group": np.arange(count) * 6 // count})
    return volts.reshape(16, count, 200).swapaxes(0, 1), table.assign(subject=f"s{seed}")


def loaded(*parts, test=5, **settings):
    table = pd.concat([table for _, table in parts], ignore_index=True)
    table["split"] = np.where(table.group >= test, "test", "train")
    volts = np.concatenate([volts for volts, _ in parts])
    return mindcine.load(volts, table=table, sampling_rate=200, channel_names=CAP.ch_names, **settings)


def accuracy(model, trials):
    return np.mean(trials.table.label == model.reconstruct(trials).labels)


@pytest.mark.parametrize(("frequency", "snr"), [(10, 0.25), (60, 0.15)])
def test_induced_power_alone_is_decoded(frequency, snr, tmp_path):
    trials = loaded(recorded(180, snr, frequency), test=4)
    model = mindcine.MindCine("light").fit(trials.train)
    videos = model.reconstruct(trials.test)
    assert mindcine.evaluate(videos, trials.test).decoded is True and accuracy(model, trials.test) > 0.8
    assert ("High frequencies" in videos.notes) == (frequency == 60)
    assert np.allclose(videos.probabilities.sum(1), 1)
    assert accuracy(model.with_new_decoder(trials.train, decoder="ridge"), trials.test) < 0.55

    model.save(tmp_path / "model")
    alone = mindcine.load_model(tmp_path / "model").reconstruct(trials.test[[7, 2]])
    assert np.array_equal(alone.probabilities, videos.probabilities[[7, 2]]) and alone.notes == videos.notes


@pytest.mark.parametrize(("frequency", "settings"), [(60, {"lowpass": 40}), (10, {"highpass": 22})])
def test_the_users_filters_bound_the_bands(frequency, settings):
    trials = loaded(recorded(180, 0.1, frequency), test=4)
    model = mindcine.MindCine("light", **settings).fit(trials.train)
    assert accuracy(model, trials.test) < 0.55 and "Hz" not in model.labeller.notes["Labels"]
    refitted = mindcine.MindCine("light").fit(trials.train).with_new_decoder(trials.train, **settings)
    assert refitted.layout.window == model.layout.window


def test_without_a_signal_the_probabilities_are_near_chance():
    trials = loaded(recorded(180, 0))
    videos = mindcine.MindCine("light").fit(trials.train).reconstruct(trials.test)
    assert videos.probabilities.max(1).mean() < 0.42


def test_a_new_subject_borrows_from_the_others():
    """The newcomer has the first subject's head, and too few trials to learn from alone."""
    trials = loaded(recorded(180, 0.1), recorded(90, 0.1, seed=1))
    model = mindcine.MindCine("light").fit(trials.train)
    assert all(accuracy(model, trials.test[trials.test.table.subject == name]) > 0.7 for name in ("s0", "s1"))

    volts, table = recorded(120, 0.1, rows=1)
    new = loaded((volts, table.assign(subject="new", group=np.minimum(np.arange(120) // 3, 4))), test=4)
    alone = mindcine.MindCine("light").fit(new.train)
    assert accuracy(model.adapt(new.train), new.test) > accuracy(alone, new.test) + 0.1

    other = loaded((volts[:48], table[:48].assign(label=table.label + "2", group=np.arange(48) // 8)))
    assert model.adapt(other.train).classes == ["a2", "b2", "c2"] and model.classes == ["a", "b", "c"]


def test_a_new_subject_may_be_recorded_too_slowly_for_the_high_bands(tmp_path):
    model = mindcine.MindCine("light").fit(loaded(recorded(90, 0.3)).train)
    volts, table = recorded(90, 0.3, rows=1)
    table = table.assign(subject="new", split=np.where(table.group == 5, "test", "train"))
    slower = mne.filter.resample(volts, down=2, verbose="error")
    new = mindcine.load(slower, table=table, sampling_rate=100, channel_names=CAP.ch_names)
    model.adapt(new.train).save(tmp_path / "model")
    assert accuracy(mindcine.load_model(tmp_path / "model"), new.test) > 0.7


@pytest.fixture
def pictures(tmp_path):
    """Red, green and blue, by label."""
    for number, label in enumerate("abc"):
        Image.fromarray(np.full((8, 8, 3), 255 * np.eye(3)[number], np.uint8)).save(tmp_path / f"{label}.png")
    return {label: str(tmp_path / f"{label}.png") for label in "abc"}


def test_averaged_repeats_keep_their_induced_power(pictures):
    volts, table = recorded(120, 0.2, 10)
    trials = loaded((volts, table.assign(stimulus=table.label.map(pictures))), test=3, average_repeats=True)
    model = mindcine.MindCine("light", generator="none", size="8x8", fps=1, epochs=1).fit(trials.train)
    probabilities = model.reconstruct(trials.test).probabilities
    assert (
        np.allclose(probabilities, pd.get_dummies(trials.test.table.label), atol=0.1)
        and len(probabilities) == 3
    )


def test_imagined_eeg_borrows_from_seen_trials_and_shows_its_class(pictures):
    (volts, table), (faint, cues) = recorded(180, 0.15), recorded(120, 0.1, rows=1)
    seen = table.assign(stimulus=table.label.map(pictures), condition="seen")
    imagined = cues.assign(stimulus="", condition="imagined", group=np.minimum(np.arange(120) // 3, 5))
    trials = loaded((volts, seen), (faint, imagined))
    test = trials.test[trials.test.table.condition == "imagined"]
    model = mindcine.MindCine("light", generator="none", size="8x8", fps=1, epochs=1).fit(trials.train)
    videos = model.reconstruct(test)
    own_only = np.mean(test.table.label == videos.imagery_baselines["imagined trials only"])
    assert np.mean(test.table.label == videos.labels) > max(0.7, own_only + 0.1)
    assert np.allclose(videos.frames.mean((1, 2, 3)) / 255, videos.probabilities, atol=0.03)


def test_a_subject_who_only_imagined_trains_nobody_s_decoder(caplog):
    volts, table = recorded(90, 0.3, seed=1)
    trials = loaded(recorded(90, 0.3), (volts, table.assign(condition="imagined")))
    model = mindcine.MindCine("light").fit(trials.train)
    assert "their subject has no seen training trial" in caplog.text and not model.layout.imagery


def test_a_subject_with_few_imagined_trials_is_decoded_from_their_seen_ones(caplog):
    parts = []
    for seed, imagined in enumerate([np.arange(90) % 3 == 0, np.isin(np.arange(90), [1, 2, 3, 80, 81])]):
        volts, table = recorded(90, 0.3, seed=seed)
        parts.append((volts, table.assign(condition=np.where(imagined, "imagined", "seen"))))
    trials = loaded(*parts)
    model = mindcine.MindCine("light").fit(trials.train)
    assert "3 imagined training trials of subject s1 are too few" in caplog.text and model.layout.imagery
    assert accuracy(model, trials.test[trials.test.table.condition == "imagined"]) > 0.8


@pytest.mark.slow
def test_labels_and_the_verdict_do_not_depend_on_the_generator(original_study):
    trials = mindcine.load(original_study)
    models = [
        mindcine.MindCine("light", size="24x16", epochs=2, **more).fit(trials.train)
        for more in ({"generator": "none"}, {"generator_steps": 2})
    ]
    assert np.array_equal(*(model.predict(trials.test).classes for model in models))
    judges = dict(frame_classifier="", video_classifier="", clip_judge="")
    first, second = (
        mindcine.evaluate(model.reconstruct(trials.test), trials.test, **judges) for model in models
    )
    assert first.verdict == second.verdict and first.decoded is True


def test_labels_alone_need_something_that_scores_classes():
    with pytest.raises(mindcine.InputError, match="linear_path = true"):
        mindcine.MindCine("light", linear_path=False).fit(loaded(recorded(30, 0)).train)


@pytest.mark.parametrize(
    ("shape", "labels", "settings"),
    [
        ((12, 1, 200), "ab", {}),
        ((12, 3, 200), "abcdefghijkl", {}),
        ((20, 14, 4), "ab", {"after": 0}),
        ((20, 3, 200), "ab", {"resample": 10}),
        ((20, 14, 200), "ab", {"highpass": 45, "lowpass": 90}),
        ((20, 14, 200), "aaaaaaaaaaaaaaaaaaab", {"reference": "average"}),
    ],
)
def test_odd_studies_give_sound_probabilities(shape, labels, settings):
    volts = np.random.default_rng(0).normal(0, 1e-5, (shape[0] + 4, *shape[1:]))
    table = {"label": np.resize(list(labels), len(volts)), "split": ["train"] * shape[0] + ["test"] * 4}
    table["group"] = table["split"]
    trials = mindcine.load(volts, table=table, sampling_rate=200, channel_names=CAP.ch_names[: shape[1]])
    probabilities = (
        mindcine.MindCine("light", **settings).fit(trials.train).reconstruct(trials.test).probabilities
    )
    commonest = pd.Series(list(labels)).value_counts(normalize=True).max()
    assert np.allclose(probabilities.sum(1), 1) and probabilities.max(1).mean() < commonest + 0.3
