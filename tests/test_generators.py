"""The choice of generator, from held-out predictions whose quality is known."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import mindcine
from mindcine.core.prediction import Layout, Prediction, Window
from mindcine.core.settings import resolve_settings
from mindcine.data.examples import write_pictures
from mindcine.data.stimuli import Clips
from mindcine.generate.choosing import Audition, fit_generator
from mindcine.generate.generator import DiffusionGenerator, NoGenerator
from mindcine.generate.natural import NaturalGenerator
from mindcine.targets.codec import LinearCodec
from mindcine.targets.targets import compute_targets

LAYOUT = Layout(window=Window(rate=1, duration=1, lead=0, samples=1), frames=1)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    trials = mindcine.load(write_pictures(tmp_path_factory.mktemp("study") / "pictures", groups=5, trials=10))
    settings = resolve_settings({"preset": "light", "size": "32x32"})
    clips, codec = Clips(trials.train, np.zeros(1), settings.size), LinearCodec(settings)
    codec.fit(clips)
    targets = compute_targets(trials.train.table, clips, codec, {}, settings)
    perfect = Prediction(targets.truth.latents[:30])
    return settings, targets, Audition(perfect, np.arange(30), clips, codec, settings.patch_model)


def test_a_perfect_prediction_is_left_alone_and_no_other_generator_is_built(study):
    settings, targets, held = study
    built = []

    def make(chosen):
        built.append(chosen["generator"])
        return NoGenerator(LAYOUT, settings)

    choice = fit_generator(make, settings, targets, held.clips, held)
    assert built == ["none"] and choice.chosen == {"generator": "none"}
    assert "none 1.00" in choice.notes["Generator"]
    several = settings.model_copy(update={"samples": 2})
    assert fit_generator(make, several, targets, held.clips, held).chosen == {"generator": "light"}


class Spoiler(DiffusionGenerator):
    """Does less harm, the weaker it is."""

    tuning_clips = 8

    def noise_schedule(self):
        return {}

    def denoise(self, noisy, time, condition, coarse):
        raise NotImplementedError

    def fit(self, truth):
        return {}

    def refine(self, prediction):
        return torch.lerp(prediction.latents, prediction.latents.roll(1, 0), self.settings.strength)


def test_only_empty_settings_are_chosen(study):
    settings, targets, held = study
    settings = settings.model_copy(update={"generator": "spoiler", "condition_gain": None})
    condition = torch.tensor([1.0, -1]).repeat(20).view(40, 1, 1)
    truth = replace(targets.distinct, condition=condition)
    targets = type("Targets", (), {"distinct": truth})
    held = replace(held, prediction=replace(held.prediction, condition=condition[:30] / 4))

    def choice(settings):
        return fit_generator(lambda _: Spoiler(LAYOUT, settings), settings, targets, held.clips, held)

    free = choice(settings)
    assert free.chosen == {"condition_gain": 4, "strength": 0.25} and free.generator.settings.strength == 0.25
    given = choice(settings.model_copy(update={"strength": 0.9, "condition_gain": 2}))
    assert not given.chosen and given.generator.settings.strength == 0.9


def test_an_audition_cannot_copy_the_held_out_pictures(study):
    settings, _, held = study
    natural, trial = NaturalGenerator(LAYOUT, settings), held.some(2)
    natural.study(held.clips)
    without = natural.without(held.clips.of_trial[trial.rows])
    copied, pieced = (trial.likeness(some.draw(trial.prediction, held.codec)) for some in (natural, without))
    assert len(natural.prior.pictures) == len(without.prior.pictures) + 2
    assert (copied > pieced).all()
