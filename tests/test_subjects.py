"""One model for several simulated subjects, and adapting it to another."""

import logging

import numpy as np
import pandas as pd
import pytest
import torch
from click.testing import CliRunner

import mindcine
from mindcine.cli import main
from mindcine.data.examples import write_scenes


@pytest.fixture(scope="module")
def three(tmp_path_factory):
    """Three simulated heads. Each has two training blocks and a test block."""
    folder, tables = tmp_path_factory.mktemp("subjects"), []
    for seed, subject in enumerate("abc"):
        table = pd.read_csv(write_scenes(folder / subject, blocks=3, trials=24, seed=seed))
        paths = {column: f"{subject}/" + table[column] for column in ("recording", "stimulus")}
        tables.append(table.assign(subject=subject, **paths))
    pd.concat(tables).to_csv(folder / "trials.csv", index=False)
    return folder


@pytest.fixture(scope="module")
def shared(three, quick):
    """These tests read labels, so no vision network looks at the clips. test_retrieval adapts a model that has one."""
    training = mindcine.load(three).train
    model = mindcine.MindCine(**quick, modalities="text", feature_model=None)
    return model.fit(training[training.table.subject != "c"])


def accuracy(model, test):
    return np.mean(test.table.label == model.reconstruct(test).labels)


def test_each_subject_is_read_by_their_own_layer(shared, three, tmp_path):
    test = mindcine.load(three).test[:48]
    videos = shared.reconstruct(test)
    assert shared.layout.subjects == ("a", "b")
    assert (test.table.label == videos.labels).groupby(test.table.subject).mean().min() > 0.8

    shared.save(tmp_path / "model")
    assert np.array_equal(mindcine.load_model(tmp_path / "model").reconstruct(test[[40, 3]]), videos[[40, 3]])


def test_a_stranger_is_decoded_with_a_warning_and_better_after_adapting(shared, three, caplog):
    newcomer = mindcine.load(three, subject="c")
    before = {name: weights.clone() for name, weights in shared.decoder.state_dict().items()}
    with caplog.at_level(logging.WARNING):
        as_a_stranger = accuracy(shared, newcomer.test)
    assert "mindcine adapt" in caplog.text

    adapted = shared.adapt(newcomer.train)
    assert accuracy(adapted, newcomer.test) > max(0.8, as_a_stranger + 0.2)
    assert adapted.reconstruct(newcomer.train).trained_on == 48
    after = adapted.decoder.state_dict()
    assert all(torch.equal(before[name], weights) for name, weights in shared.decoder.state_dict().items())
    assert all(torch.equal(before[name], after[name]) for name in before if ".network.module." in name)


def test_the_command_adapts_a_saved_model(shared, three, tmp_path):
    shared.save(tmp_path / "model")
    arguments = ["adapt", tmp_path / "model", three, "--out", tmp_path / "c", "--set", "subject=c"]
    result = CliRunner().invoke(main, list(map(str, arguments)))
    assert result.exit_code == 0, result.stderr
    assert "Decoded" in result.stdout
    assert mindcine.load_model(tmp_path / "c").layout.subjects == ("c",)
    assert "An earlier model was adapted" in (tmp_path / "c/methods.md").read_text()


def test_a_subject_with_too_few_trials_is_named(three, quick):
    with pytest.raises(mindcine.InputError, match="at least 10 trials of subject b"):
        mindcine.MindCine(**quick).fit(mindcine.load(three).train[:53])
