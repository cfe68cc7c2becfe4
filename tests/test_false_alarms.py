"""With no signal, `decoded` is true in at most about one study in a hundred, whatever else the recording knows.

Unless they are called real, the studies are simulated.
Their patterns carry a nuisance that is far stronger and cleaner than a real one.
"""

from functools import partial

import mne
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.ndimage import gaussian_filter1d
from scipy.special import softmax
from scipy.stats import binomtest
from sklearn.kernel_ridge import KernelRidge

import mindcine
from mindcine.core.settings import resolve_settings
from mindcine.core.videos import encode_mp4
from mindcine.data.simulation import SimulatedBrain
from mindcine.metrics.evaluation import evaluate_together
from mindcine.metrics.fold import Tested
from mindcine.metrics.folders import score_clips

SETTINGS, VALUES, FILM = resolve_settings({"preset": "light"}), 40, 60


def slow(rng, length, width, values=VALUES):
    """Noise of unit variance that changes over about `width` trials."""
    noise = gaussian_filter1d(rng.normal(size=(length + 8 * width, values)), width, axis=0)
    return noise[4 * width : -4 * width] / noise.std()


def as_clips(values):
    return (128 + 40 * values).clip(0, 255).astype(np.uint8).reshape(-1, 1, 6, 6, 3)


# Sixty unrelated pictures, and then the frames of a film.
PIXELS = np.vstack(
    [np.random.default_rng(0).normal(size=(FILM, 108)), slow(np.random.default_rng(1), 240, 3, 108)]
)


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pictures")
    for number, clip in enumerate(as_clips(PIXELS)):
        Image.fromarray(clip[0]).save(folder / f"{number}.png")
    return folder


def runs(orders, tested, **columns):
    """A group for each order of pictures. The last `tested` of them test."""
    sides = ["train"] * (len(orders) - tested) + ["test"] * tested
    return pd.concat(
        pd.DataFrame(dict(shown=order, place=range(len(order)), group=run, split=side, **columns))
        for run, (order, side) in enumerate(zip(orders, sides, strict=True))
    )


def rejected(rng, table, proportion):
    return table[rng.random(len(table)) > proportion]


def dealt(rng, shown, stretch=1, tested=0.3):
    """One recording, whose stretches are dealt at random to the two sides."""
    group = np.arange(len(shown)) // stretch
    return pd.DataFrame(
        dict(
            shown=shown, group=group, split=np.where(rng.random(len(shown))[group] < tested, "test", "train")
        )
    )


def blocks_split_by_trial(rng):
    return dealt(rng, np.arange(240) // 12), 2 * slow(rng, 240, 8)


def blocks_with_their_own_offsets(rng):
    return dealt(rng, block := np.arange(240) // 12), 2 * rng.normal(size=(20, VALUES))[block]


def blocks_in_two_files(rng, classes, size=10):
    """The training trials are stored first and then the test trials, so no clock shows how they were dealt."""
    shown = np.concatenate([rng.permutation(classes) for _ in range(20 // classes)]).repeat(size)
    order = (table := dealt(rng, shown)).split.eq("test").to_numpy().argsort(kind="stable")
    return table.assign(group=table.split).iloc[order], 2 * slow(rng, len(shown), 5)[order]


def film_split(rng, stretch):
    return dealt(rng, FILM + np.arange(240), stretch, 0.5).assign(label=""), 3 * slow(rng, 240, 2)


def one_order(rng, order=None, course=lambda place: np.exp(-place / 15), sharing=4, lost=0.0):
    """Runs with one order, and one pattern whose size follows the place in the run."""
    order = rng.permutation(20).repeat(3) if order is None else order(rng)
    table = rejected(
        rng, runs([rng.permutation(order) for _ in range(4 - sharing)] + [order] * sharing, 1), lost
    )
    return table, 3 * course(table.place.to_numpy())[:, None] * rng.normal(size=VALUES)


def one_order_with_drift(rng, order, width):
    table = runs([order(rng)] * 5, 2)
    return table, 2 * slow(rng, table.place.max() + 1, width)[table.place]


def class_that_grows_commoner(rng):
    table = runs([(rng.random(80) < np.linspace(0.35, 0.65, 80)).astype(int) for _ in range(4)], 1)
    return table, table.place.to_numpy()[:, None] / 20 * rng.normal(size=VALUES)


def sessions(rng, named, averaged=False):
    """Each session has its own pictures and its own offset. Unless repeats are averaged, groups cross sessions."""
    table = pd.concat(
        runs([10 * day + rng.permutation(10) for _ in range(7)], 4, day=day) for day in range(4)
    )
    table = rejected(rng, table, 0.25)
    table["group"] = 7 * table.day + table.group if averaged else table.split
    if named:
        table = table.assign(session=table.day).sample(frac=1, random_state=rng)
    return table.assign(average=averaged), rng.normal(size=(4, VALUES))[table.day]


def one_class_a_session(rng):
    """Each run is a group of one class, and each session's last run tests."""
    table = pd.concat(runs([[day] * 8] * 3, 1, day=day) for day in range(10))
    return table.assign(group=3 * table.day + table.group), rng.normal(size=(10, VALUES))[table.day]


def shared_test_order(rng, order):
    """Ten test runs share an order that training never had, and each has lost a tenth of its trials."""
    shared = order(rng)
    table = rejected(rng, runs([rng.permutation(shared) for _ in range(3)] + [shared] * 10, 10), 0.1)
    return table, table.place.to_numpy()[:, None] / 15 * rng.normal(size=VALUES)


def unnamed_runs(rng):
    table, nuisance = shared_test_order(rng, lambda rng: rng.permutation(20))
    return table.assign(group=table.split), nuisance


def one_label_a_run(rng):
    """Nine runs in eight folds, so that one fold has two labels."""
    table = runs([[label] * 6 for _ in range(3) for label in rng.permutation(3)], 0, folds=8)
    return table, 0.5 * rng.normal(size=(9, VALUES))[table.group]


def fair(rng, folds=None, classes=6, count=4):
    table = runs([rng.permutation(np.arange(36) % classes) for _ in range(count)], 1, folds=folds)
    return table, np.vstack([slow(rng, 36, 4) for _ in range(count)])


def two_runs_of_jittered_blocks(rng):
    table = runs([(np.arange(20) % 2).repeat(rng.integers(6, 15, 20)) for _ in range(2)], 1)
    return table, np.zeros((len(table), VALUES))


def one_picture_a_fold(rng):
    shown = FILM + 3 * np.concatenate([rng.permutation(9) for _ in range(8)])
    return pd.DataFrame(dict(shown=shown, group=shown, split="train", folds="all", label="")), slow(
        rng, 72, 4
    )


def runs_of_blocks(rng, orders, tested=0):
    """Runs of a few blocks, which all tire in one way. With none `tested`, each run is a fold."""
    table = runs([np.repeat(order, 6) for order in orders(rng)], tested, folds=None if tested else "all")
    course = 2 * slow(rng, table.place.max() + 1, 5)
    return table, course[table.place] + 0.3 * rng.normal(size=(table.group.max() + 1, VALUES))[table.group]


def shuffled(blocks, count):
    return lambda rng: [rng.permutation(blocks) for _ in range(count)]


def an_order_for_each_subject(rng, orders, length, days=False):
    """Each subject keeps their order in every run, and tires in a way of their own."""
    table = pd.concat(
        runs([np.repeat(order, length)] * 3, 1, subject=number) for number, order in enumerate(orders)
    )
    fatigue = (2 * table.place / table.place.max() - 1).to_numpy()[:, None]
    table = table.assign(session=table.split) if days else table
    return table, fatigue * rng.normal(size=(len(orders), VALUES))[table.subject]


def each_once(rng):
    return rng.permutation(60)


def two_classes(rng):
    return rng.permutation(60) % 2


def in_fives(rng):
    return rng.permutation(12).repeat(5)


def eight_blocks(rng):
    return rng.permutation(8).repeat(10)


CONFOUNDED = {
    "blocks split by trial": (blocks_split_by_trial, "time"),
    "blocks with their own offsets": (blocks_with_their_own_offsets, "time"),
    "blocks dealt to two files": (partial(blocks_in_two_files, classes=20), "time"),
    "two classes dealt to two files": (partial(blocks_in_two_files, classes=2), "time"),
    "a film split by trial": (partial(film_split, stretch=1), "time"),
    "a film split in short stretches": (partial(film_split, stretch=4), "time"),
    "one order, fading": (one_order, "position"),
    "one order of single trials, fading": (partial(one_order, order=each_once), "position"),
    "one order, fading fast": (
        partial(one_order, order=each_once, course=lambda place: np.exp(-place / 3)),
        "position",
    ),
    "one order, with rejections": (partial(one_order, lost=0.1), "position"),
    "one order in half of the runs": (partial(one_order, sharing=2), "position"),
    "one order of two classes, drifting": (
        partial(one_order_with_drift, order=two_classes, width=3),
        "position",
    ),
    "one order of single trials, drifting": (
        partial(one_order_with_drift, order=each_once, width=2),
        "position",
    ),
    "one order of blocks, drifting": (partial(one_order_with_drift, order=eight_blocks, width=5), "position"),
    "two orders over subjects": (
        partial(an_order_for_each_subject, orders=[[0, 1], [1, 0]] * 4, length=5),
        "position",
    ),
    "two orders over subjects, on two days": (
        partial(an_order_for_each_subject, orders=[[0, 1], [1, 0]] * 4, length=10, days=True),
        "position",
    ),
    "a Latin square over subjects": (
        partial(an_order_for_each_subject, orders=[np.roll(range(3), by) for by in range(9)], length=4),
        "position",
    ),
    "sessions with no column": (partial(sessions, named=False), "time"),
    "one class a session": (one_class_a_session, "time"),
}
MENDED_BY_THE_TEST = {
    "a class that grows commoner": class_that_grows_commoner,
    "sessions with a column": partial(sessions, named=True),
    "sessions, averaged after rejections": partial(sessions, named=False, averaged=True),
    "a shared test order": partial(shared_test_order, order=each_once),
    "a shared test order of two classes": partial(shared_test_order, order=two_classes),
    "a shared test order of blocks": partial(shared_test_order, order=in_fives),
    "a shared test order in one group": unnamed_runs,
    "one fold with two labels": one_label_a_run,
}
FAIR = {
    "fair": fair,
    "two folds": partial(fair, folds=2, classes=2),
    "six folds": partial(fair, folds="all", count=6),
    "one picture a fold": one_picture_a_fold,
}
FEW_BLOCKS = {
    "three blocks, shuffled": partial(runs_of_blocks, orders=shuffled(3, 12)),
    "two blocks, one split": partial(runs_of_blocks, orders=shuffled(2, 24), tested=16),
    "two blocks, shuffled": partial(runs_of_blocks, orders=shuffled(2, 20)),
    "two classes twice, shuffled": partial(runs_of_blocks, orders=shuffled([0, 0, 1, 1], 12)),
    "rest before each block": partial(
        runs_of_blocks,
        orders=lambda rng: [[2, first, 2, 1 - first] for first in rng.integers(2, size=20)],
        tested=10,
    ),
    "counterbalanced blocks": partial(runs_of_blocks, orders=lambda _: [[0, 1, 0, 1], [1, 0, 1, 0]] * 5),
    "blocks mostly one way": partial(
        runs_of_blocks, orders=lambda _: [[0, 1, 0, 1]] * 7 + [[1, 0, 1, 0]] * 3
    ),
    "blocks mostly one way in the test": partial(
        runs_of_blocks,
        orders=lambda rng: shuffled(4, 6)(rng) + [[0, 1, 2, 3]] * 2 + shuffled(4, 2)(rng),
        tested=4,
    ),
}
DESIGNS = {name: design for name, (design, _) in CONFOUNDED.items()} | MENDED_BY_THE_TEST | FAIR | FEW_BLOCKS


def decode(study):
    """A decoder that is quick to fit, and learns whatever the patterns hold."""
    known, patterns = study.train.table, [side.signals[..., 0] for side in (study.train, study.test)]
    targets = np.c_[PIXELS[known.shown.astype(int)], classes := pd.get_dummies(known.label)]
    ridge = KernelRidge(alpha=VALUES).fit(patterns[0] - patterns[0].mean(0), targets - targets.mean(0))
    pixels, margins = np.hsplit(ridge.predict(patterns[1] - patterns[0].mean(0)) + targets.mean(0), [108])
    labelled = dict(
        labels=classes.columns[margins.argmax(1)],
        classes=list(classes),
        probabilities=softmax(5 * margins, 1),
    )
    return Tested(
        study.test, mindcine.Videos(as_clips(pixels), 1, **labelled if classes.shape[1] > 1 else {})
    )


def verdict(name, seed, pictures, signal=0.0):
    table, nuisance = DESIGNS[name](rng := np.random.default_rng(seed))
    patterns = nuisance + rng.normal(size=nuisance.shape) + signal * PIXELS[table.shown, :VALUES]
    folds, average = (
        table.pop(column).iloc[0] if column in table else None for column in ("folds", "average")
    )
    table = table.assign(stimulus=[pictures / f"{number}.png" for number in table.shown])
    table = table.assign(label=table.get("label", table.shown), duration=1).drop(
        columns="split" if folds else []
    )
    study = mindcine.load(patterns, table=table, modality="patterns", average_repeats=bool(average))
    studies = study.folds(folds if folds == "all" else int(folds)) if folds else [study]
    return evaluate_together([decode(each) for each in studies], SETTINGS, quick=True).verdict


@pytest.mark.parametrize("name", CONFOUNDED)
def test_a_confound_is_named(name, pictures):
    found = verdict(name, 0, pictures)
    # These two nuisances are too weak to pass even the plain test, in an order that could hide no response.
    harmless = name in ("one order of single trials, fading", "one order of two classes, drifting")
    assert (found.decoded, found.confound) == (False if harmless else None, CONFOUNDED[name][1])


@pytest.mark.parametrize("name", [*list(MENDED_BY_THE_TEST)[1:], *FAIR])
def test_a_sound_test_gives_a_verdict(name, pictures):
    assert verdict(name, 0, pictures).decoded is False
    assert verdict(name, 0, pictures, signal=1).decoded is True


@pytest.mark.parametrize(
    "name", [name for name in CONFOUNDED if name.startswith("one order") and "drifting" not in name]
)
def test_a_response_is_found_in_spite_of_one_order(name, pictures):
    found = verdict(name, 0, pictures, signal=1)
    assert found.decoded is True and found.confound == "position"


def test_orders_that_match_by_chance_each_count(pictures):
    assert verdict("two blocks, one split", 0, pictures).decoded is False
    assert verdict("two blocks, one split", 0, pictures, signal=1).decoded is True


def test_two_runs_of_jittered_blocks_are_not_taken_for_one(pictures, monkeypatch):
    monkeypatch.setitem(DESIGNS, "jitter", two_runs_of_jittered_blocks)
    assert [verdict("jitter", seed, pictures, signal=1).decoded for seed in range(4)] == [True] * 4


def test_labels_that_training_lacks_do_not_pass_for_a_signal(pictures, monkeypatch):
    def some_new(rng):
        table = runs([rng.permutation(60) % 8, rng.permutation(60) % 8, rng.permutation(60) % 12], 1)
        return table, np.zeros((len(table), VALUES))

    monkeypatch.setitem(DESIGNS, "some new", some_new)
    assert np.median([verdict("some new", seed, pictures).p for seed in range(7)]) > 0.15


def clips_in_blocks(seed, signal=0.0):
    """Twelve blocks of uneven length. The stimuli of a block share a pattern, and so by accident do its videos."""
    rng = np.random.default_rng(seed)
    block = np.arange(12).repeat(rng.integers(4, 10, 12))
    stimuli, videos = (
        rng.normal(size=(12, 108))[block] + rng.normal(size=(len(block), 108)) for _ in range(2)
    )
    return score_clips(as_clips(videos + signal * stimuli), as_clips(stimuli), SETTINGS).verdict


def test_clips_in_blocks_are_not_taken_as_independent():
    assert [clips_in_blocks(seed).decoded for seed in range(6)] == [False] * 6
    assert clips_in_blocks(0, signal=0.5).decoded is True


@pytest.mark.slow
@pytest.mark.parametrize("name", [*DESIGNS, "clips in blocks"])
def test_false_alarms_are_at_most_one_percent(name, pictures):
    found = [
        (verdict(name, seed, pictures) if name in DESIGNS else clips_in_blocks(seed)).decoded
        for seed in range(200)
    ]
    print(f"{name}: decoded {found.count(True)}, cannot tell {found.count(None)}")
    assert binomtest(found.count(True), len(found), 0.01, "greater").pvalue > 0.01
    assert name not in FAIR or found.count(None) <= 2


def test_one_order_of_clips_shown_many_times_counts_once():
    def decoded(seed):
        rng = np.random.default_rng(seed)
        trend = np.linspace(-2, 2, 12)[:, None] * rng.normal(size=108)
        videos = np.tile(trend, (8, 1)) + 0.3 * rng.normal(size=(96, 108))
        return score_clips(as_clips(videos), as_clips(np.tile(PIXELS[:12], (8, 1))), SETTINGS).decoded

    assert [decoded(seed) for seed in range(5)] == [False] * 5


def test_epochs_are_taken_in_the_order_of_their_events():
    """Blocks that scikit-learn's train_test_split has shuffled into two files."""
    rng = np.random.default_rng(0)
    labels, order = np.arange(160) // 10, rng.permutation(160)
    volts = 1e-5 * (rng.normal(size=(160, 4, 10)) + 2 * slow(rng, 160, 8).reshape(160, 4, 10))
    events = np.c_[100 * np.arange(160), 0 * labels, 1 + labels]
    epochs = mne.EpochsArray(volts, mne.create_info(4, 100, "eeg"), events, verbose="error")
    sides = np.repeat(["train", "test"], [110, 50])
    study = mindcine.load(
        {"train": epochs[order[:110]], "test": epochs[order[110:]]},
        table={"recording": sides, "split": sides, "label": labels[order]},
    )
    model = mindcine.MindCine("light", decoder="ridge").fit(study.train)
    scores = mindcine.evaluate(model.reconstruct(study.test), study.test)
    assert scores["label_accuracy"].value > 0.4 and (scores.decoded, scores.verdict.confound) == (
        None,
        "time",
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "folds", "decoded"),
    [
        *((name, None, True) for name in ("flicker", "gratings", "haxby", "photographs", "rhythms", "faces")),
        ("moving_bar", None, None),  # A film of 50 trials has only 50 shifts.
        ("shapes", None, None),  # One test figure lies in each half of the recording, so they are two blocks.
        ("shapes", "all", True),
    ],
)
def test_the_verdicts_on_real_recordings(name, folds, decoded, real_data):
    study = mindcine.load(real_data / name, preset="light", generator="none")
    kind = mindcine.MindCine if study.kind.over_time else mindcine.FluxBrain
    parts = [
        Tested(split.test, kind().fit(split.train).reconstruct(split.test))
        for split in (study.folds(folds) if folds else [study])
    ]
    scores = evaluate_together(parts, SETTINGS, quick=True)
    assert (scores.subjects["1"] if name == "faces" else scores).decoded is decoded


CLASSES, TRIALS, RATE = 6, 120, 50


def write_film(path):
    """A clip for every second, three times over: six blocks of 20 that each share a pattern, with slow change."""
    rng = np.random.default_rng(0)
    patterns = rng.normal(size=(3 * CLASSES, 8, 8, 3)).repeat(TRIALS // CLASSES, axis=0)
    change = rng.normal(size=patterns.shape).cumsum(0) / 6
    path.write_bytes(encode_mp4((128 + 30 * (patterns + change)).clip(0, 255).astype(np.uint8), fps=1))


def seconds_shown(design, run, rng):
    if design == "shuffled":
        return rng.permutation(TRIALS)
    if design == "continuous":
        return run * TRIALS + np.arange(TRIALS)  # The same film in every run would be a confound.
    return np.arange(TRIALS).reshape(12, -1)[rng.permutation(12)].ravel()


def write_null_study(folder, design, seed):
    """Three simulated runs of 1/f noise, alpha, blinks and drift, with no response."""
    brain, rng, runs = SimulatedBrain(1, seed, RATE), np.random.default_rng(seed), []
    for run in range(3):
        raw = brain.record([np.zeros((32, RATE))] * TRIALS, np.arange(TRIALS), snr=0)
        raw.pick(["Fp1", "Cz", "O1", "O2"]).save(folder / f"{run}_raw.fif", overwrite=True, verbose="error")
        shown = seconds_shown(design, run, rng)
        rows = pd.DataFrame(dict(recording=f"{run}_raw.fif", onset=range(TRIALS), stimulus_onset=shown))
        runs.append(rows if design == "continuous" else rows.assign(label=shown * CLASSES // TRIALS))
    pd.concat(runs).assign(duration=1, stimulus="film.mp4").to_csv(folder / "trials.csv", index=False)
    return folder / "trials.csv"


@pytest.mark.slow
def test_the_false_alarm_rate_of_eeg_is_one_percent(tmp_path):
    write_film(tmp_path / "film.mp4")
    verdicts = []
    for seed in range(600):
        design = ["shuffled", "blocked", "continuous"][seed % 3]
        trials = mindcine.load(write_null_study(tmp_path, design, seed))
        # With no high-pass filter, the drift reaches the decoder.
        settings = dict(decoder="ridge", generator="none", size="8x8", fps=1, highpass=None, resample=10)
        model = mindcine.MindCine("light", **settings).fit(trials.train)
        tested = Tested(trials.test, model.reconstruct(trials.test))
        verdict = evaluate_together([tested], SETTINGS, quick=True).verdict
        verdicts.append(dict(design=design, decoded=verdict.decoded, p=verdict.p))

    table = pd.DataFrame(verdicts)
    print(
        table.groupby("design").agg(studies=("p", "count"), decoded=("decoded", "sum"), mean_p=("p", "mean"))
    )
    assert table.decoded.isna().mean() < 0.01
    assert binomtest(int(table.decoded.sum()), len(table), 0.01).pvalue > 0.01
    for _, studies in table.groupby("design"):
        assert binomtest(int(studies.decoded.sum()), len(studies), 0.01, "greater").pvalue > 0.01
