"""Identifying the stimulus among candidates, through the public interface."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import skimage.data
import torch
from PIL import Image

import mindcine
from mindcine import parts
from mindcine.core.videos import encode_mp4
from mindcine.decoders.decoder import Decoder
from mindcine.targets.codec import as_pixels

SMALL = dict(preset="light", size="8x8", generator="none")


@pytest.fixture(scope="module")
def trials(tmp_path_factory):
    """Three simulated subjects see 80 pictures twice. Their EEG follows contrast, which pixels cannot carry."""
    folder, rng, tables = tmp_path_factory.mktemp("pictures"), np.random.default_rng(0), []
    photograph = skimage.data.astronaut()
    crops = np.stack([photograph[y : y + 96, x : x + 96] for y, x in rng.integers(0, 416, (80, 2))])
    for number, crop in enumerate(crops):
        Image.fromarray(crop).save(folder / f"{number}.png")
    edges = np.abs(np.gradient(crops.mean(-1), axis=(1, 2))).sum(0)
    contrast = np.log(edges.reshape(80, 3, 32, 3, 32).mean((2, 4)).reshape(80, 9) + 0.5)
    for subject in "abc":
        shown = np.concatenate([rng.permutation(np.tile(part, 2)) for part in np.split(np.arange(80), 5)])
        signals = np.tensordot(contrast[shown], rng.normal(size=(9, 6, 6)), 1).repeat(5, -1)
        np.save(folder / f"{subject}.npy", 1e-5 * (signals + rng.normal(size=signals.shape)))
        table = dict(index=range(160), stimulus=[f"{n}.png" for n in shown], group=shown // 16)
        tables.append(pd.DataFrame(table).assign(recording=f"{subject}.npy", subject=subject, duration=0.3))
    pd.concat(tables).to_csv(folder / "trials.csv", index=False)
    return mindcine.load(folder, modality="eeg", **SMALL)


def of(trials, subjects):
    return trials[trials.table.subject.isin(list(subjects))]


def candidates(trials):
    return [trials.path.parent / name for name in trials.table.stimulus.unique()]


def top1(model, test):
    return np.mean(model.identify(test, candidates(test)).argmax(1) == pd.factorize(test.table.stimulus)[0])


@pytest.fixture(scope="module")
def model(trials):
    return mindcine.MindCine(epochs=2).fit(of(trials.train, "ab"))


def test_features_identify_new_pictures_that_latents_cannot(trials, model):
    training, test = of(trials.train, "ab"), of(trials.test, "ab")
    ridge = model.with_new_decoder(training, decoder="ridge")
    pixels = mindcine.MindCine(decoder="ridge", feature_model=None).fit(training)
    assert top1(model, test) > 0.5 > top1(pixels, test) and top1(ridge, test) > 3 / 16
    assert ridge.identifier.summaries(ridge.clips(test)) is not None
    assert {"Visual features", "Retrieval"} <= set(model.reconstruct(test).notes)


def test_a_score_depends_on_its_trial_and_candidate_alone(trials, model, tmp_path):
    test = of(trials.test, "ab")
    paths, scores = candidates(test), model.identify(test, candidates(test))
    model.save(tmp_path / "model")
    again = mindcine.load_model(tmp_path / "model").identify(
        test[[40, 3]], [paths[5], str(paths[2]), paths[5]]
    )
    assert np.allclose(again, scores[[40, 3]][:, [5, 2, 5]], atol=1e-3 * scores.std())
    assert np.array_equal(model.reconstruct(test).identify(model.clips(test)), scores)


def test_a_new_subject_is_identified_after_adapting(trials, model):
    test = of(trials.test, "c")
    assert top1(model.adapt(of(trials.train, "c")), test) > 0.5 > top1(model, test)


def test_the_likelihood_of_pixels_is_that_of_their_file_and_has_a_gradient(trials, model):
    test = of(trials.test, "b")[:3]
    paths, prediction = [test.path.parent / name for name in test.table.stimulus], model.predict(test)
    frames = np.stack([Image.open(path).resize((112, 112), Image.Resampling.BILINEAR) for path in paths])
    pixels = as_pixels(torch.from_numpy(frames))[:, None].requires_grad_()
    likelihood = prediction.likelihood.cpu()
    scores = likelihood(pixels, prediction.response)
    clips = model.clips(test)
    summaries = model.identifier.summaries(clips)[clips.of_trial]
    expected = likelihood.cpu().scores(prediction.response, summaries).diagonal()
    assert torch.allclose(scores, expected, rtol=0.02, atol=0.05)
    assert torch.autograd.grad(scores.sum(), pixels)[0].flatten(1).norm(dim=1).min() > 0


def test_a_decoder_of_your_own_is_judged_by_its_own_latents(trials, monkeypatch):
    class Fixed(Decoder):
        def fit(self, signals, goals, folds):
            self.register_buffer("answer", goals["latents"][0])
            return {}

        def latents(self, signals):
            return self.answer.expand(len(signals), -1, -1)

        condition = None

    monkeypatch.setitem(parts.DECODERS["eeg"], "fixed", Fixed)
    training = of(trials.train, "a")
    scores = mindcine.MindCine(decoder="fixed").fit(training).identify(training[:9], candidates(training))
    assert (scores.argmax(1) == 0).all() and np.allclose(scores[:, 0], 1, atol=1e-4)


def test_bad_candidates_are_refused(trials, model):
    test = of(trials.test, "a")
    for wrong, cause in [
        ([], "one or more"),
        (str(candidates(test)[0]), "a list"),
        (["none.png"], r"none\.png"),
    ]:
        with pytest.raises(mindcine.InputError, match=cause):
            model.identify(test, wrong)


@pytest.mark.parametrize("kept", ["eeg", "fmri"])
def test_a_model_of_format_1_identifies_by_its_latents(kept, tmp_path):
    """Its own coarse frames are the candidates that a trial's latents fit best."""
    folder = Path(__file__).parent / "fixtures" / "format1" / kept
    model, trials = mindcine.load_model(folder / "model"), mindcine.load(folder / "trials.csv", modality=kept)
    coarse = model.reconstruct(trials, generate=False).frames
    paths = [tmp_path / f"{number}.mp4" for number in range(len(coarse))]
    for path, clip in zip(paths, coarse, strict=True):
        path.write_bytes(encode_mp4(clip, model.settings.fps))
    scores = model.identify(trials, paths)
    assert scores.diagonal().min() > 0.9 > scores.mean() + 0.2


def test_flicker_is_identified_by_the_responses_to_its_frames_with_no_network(tmp_path, monkeypatch):
    rng, shown = np.random.default_rng(0), np.tile(np.arange(12), 8)
    sequences = rng.integers(0, 2, (12, 30))
    for number, sequence in enumerate(sequences):
        frames = np.broadcast_to(255 * sequence[:, None, None, None], (30, 8, 8, 3)).astype(np.uint8)
        (tmp_path / f"{number}.mp4").write_bytes(encode_mp4(frames, 30))
    # Only changes evoke a response, so the brightness itself cannot be decoded.
    changes = np.abs(np.diff(sequences, prepend=sequences[:, :1])).repeat(4, 1)[shown]
    signals = np.roll(changes, 8, 1)[:, None] * [[1], [-1], [0]] + rng.normal(size=(96, 3, 120))
    np.save(tmp_path / "eeg.npy", 1e-5 * signals)
    table = pd.DataFrame(dict(index=range(96), stimulus=[f"{n}.mp4" for n in shown], group=shown // 2))
    table.assign(recording="eeg.npy", duration=1).to_csv(tmp_path / "trials.csv", index=False)
    monkeypatch.setattr("mindcine.targets.features._network", None)
    trials = mindcine.load(tmp_path, modality="eeg", fps=30, **SMALL)
    model = mindcine.MindCine(epochs=1).fit(trials.train)
    best = model.identify(trials.test, [tmp_path / f"{n}.mp4" for n in range(12)]).argmax(1)
    assert np.mean(best == shown[shown >= 10]) > 0.8
