"""Two real processes train the generator together, on CPUs and over loopback."""

import json
import os
import sys

import numpy as np
import pytest
from accelerate import debug_launcher
from stand_ins import in_use

import mindcine
from mindcine.core import training
from mindcine.core.store import content_digest
from mindcine.core.tensors import processes


def watched_run(study, out, settings, stop_after):
    """Run, and note what this process trained on, what it learned and what it did to the folder."""
    notes, epoch = {"epochs": [], "touched": []}, training.one_epoch_together

    def watch(state, network, data, rows, schedule):
        if len(notes["epochs"]) == stop_after:
            raise SystemExit
        batches = []
        with state.objective.register_forward_pre_hook(lambda _, given: batches.append(given[0]["latents"])):
            loss = epoch(state, network, data, rows, schedule)
        clips = [content_digest(clip) for batch in batches for clip in batch]
        notes["epochs"].append({"clips": clips, "weights": content_digest(state.average.weights)})
        return loss

    training.one_epoch_together, training.CHECKPOINT_SECONDS, training.CHECKPOINT_SHARE = watch, 0, np.inf
    sys.addaudithook(
        lambda event, given: event == "open" and f"{out}/" in str(given[0]) and notes["touched"].append(event)
    )
    notes["scores"] = mindcine.run(study, out, **settings).as_json()
    out.with_suffix(f".{processes().process_index}").write_text(json.dumps(notes))


def in_two_processes(cache, *arguments):
    os.environ["MINDCINE_CACHE"] = cache
    debug_launcher(watched_run, arguments, num_processes=2)


@pytest.mark.parametrize("generator", ["light", pytest.param("animatediff", marks=pytest.mark.slow)])
def test_two_processes_train_one_generator(generator, request, quick, small_study, in_new_process, tmp_path):
    settings = quick if generator == "light" else request.getfixturevalue("stand_ins") | {"lora_rank": 2}
    settings = in_use(
        small_study, settings | dict(epochs=2, generator_steps=12, generator_batch=3, sampling_steps=2)
    )

    def launch(name, stop_after=None):
        arguments = os.environ["MINDCINE_CACHE"], small_study, tmp_path / name, settings, stop_after
        assert in_new_process(in_two_processes, *arguments) == 0
        return [json.loads(path.read_text()) for path in sorted(tmp_path.glob(f"{name}.[01]"))]

    main, other = launch("run")
    assert len({epoch["weights"] for epoch in main["epochs"]}) == 3
    for ours, theirs in zip(main["epochs"], other["epochs"], strict=True):
        assert ours["weights"] == theirs["weights"]
        assert len(ours["clips"]) == 6 and len({*ours["clips"], *theirs["clips"]}) == 12
    assert main["touched"] and not other["touched"]
    assert main["scores"] == other["scores"]

    if generator == "animatediff":
        launch("stopped", stop_after=2)
        assert [notes["epochs"] for notes in launch("stopped")] == [main["epochs"][2:], other["epochs"][2:]]
        assert np.array_equal(
            *(np.load(tmp_path / name / "reconstructions.npy") for name in ("run", "stopped"))
        )
