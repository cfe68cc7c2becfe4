"""Prints the time and peak memory of each stage of the large presets, on models with random weights.

On a CUDA card the models and the data have SEED-DV's full size, and elsewhere they are tiny. No recording or video is
read, so MNE and the other readers are not needed. A stage whose own library is missing is left out, and named.
"""

import os
import resource
import time
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import diffusers
import numpy as np
import stand_ins
import torch
import transformers

from mindcine.core.prediction import Layout, Prediction, Window
from mindcine.core.settings import resolve_settings
from mindcine.core.tensors import device
from mindcine.core.training import Schedule, train
from mindcine.generate.animatediff import AnimateDiffGenerator
from mindcine.models.backbones import BACKBONES, GRAM_CHANNELS
from mindcine.models.perceptual import PerceptualModule
from mindcine.models.semantic import SemanticModule
from mindcine.targets import embeddings
from mindcine.targets.codec import VaeCodec
from mindcine.targets.frozen import find_model

WRITERS = {
    "caption_model": stand_ins.write_blip2,
    "depth_model": stand_ins.write_depth_anything,
    "image_model": stand_ins.write_clip,
    "codec": stand_ins.write_vae,
    "video_model": stand_ins.write_stable_diffusion,
    "motion_model": stand_ins.write_motion_adapter,
}
TINY = dict(
    size="24x16",
    width=16,
    mlp_widths=16,
    predictor_widths=16,
    spatial_filters=4,
    batch_size=2,
    sampling_steps=2,
)
ELECTRODES = [name for name in GRAM_CHANNELS[:96] if not name.endswith(("9", "10"))][-61:]


def measure(name, stage, library="torch"):
    if not find_spec(library):
        return print(f"{name:<52} left out: needs {library}")
    on_card, began = device().type == "cuda", time.perf_counter()
    if on_card:
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
    stage()
    if on_card:
        torch.cuda.synchronize()
    card = f"{torch.cuda.max_memory_allocated() / 1e9:.1f}" if on_card else "-"
    host = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"{name:<52}{time.perf_counter() - began:>9.1f}{card:>9}{host:>16.1f}", flush=True)


def write(writer, folder, full):
    with device():  # Billions of random numbers take minutes on a CPU.
        writer(folder, full)


def layout_of(settings, full):
    tokens, rank = (768, 1199) if full else (16, 4)
    return Layout(
        window=Window(
            channels=(*ELECTRODES, "FP1")[: 62 if full else 24], rate=200, duration=2, lead=0, samples=400
        ),
        frames=6,
        latent_shape=(4, settings.size[1] // 8, settings.size[0] // 8),
        latent_rank=min(settings.latent_rank, 7200 if full else 4),
        condition_shape=(77, tokens),
        condition_rank=rank,
        embedding_sizes=dict.fromkeys(settings.modalities, tokens),
    )


def train_network(kind, settings, full):
    layout, count = layout_of(settings, full), settings.batch_size * (20 if full else 2)
    shapes = {name: [size] for name, size in layout.embedding_sizes.items()} | {
        "condition": [layout.condition_rank],
        "condition_outside": [],
        "latents": [6, layout.latent_rank],
        "latents_outside": [6],
    }
    data = {name: torch.rand(count, *shape) for name, shape in shapes.items()}
    data["signals"] = 1e-5 * torch.randn(count, len(layout.window.channels), 400)
    (network := kind(layout, settings)).calibrate(data)
    train(network, data, (np.arange(count), np.arange(0)), Schedule.of(settings), kind.__name__, stop_after=1)


def generate(settings, full, clips):
    layout = layout_of(settings, full)
    truth = Prediction(
        torch.randn(clips, 6, *layout.latent_shape), torch.randn(clips, *layout.condition_shape)
    )
    (generator := AnimateDiffGenerator(layout, settings)).fit(truth)
    assert generator.to(device()).refine(truth).isfinite().all()


def stages(models, full):
    "Each one's name, its work, and any library that it alone needs."

    def settings(**values):
        return resolve_settings(models, {} if full else TINY, dict(strength=1, guidance=5), values)

    def target(function, model, items, *more):
        return lambda: function(items, find_model(models[model]), *more)

    codec, captions = VaeCodec(settings()), [f"clip number {number}" for number in range(16)]
    clips = np.random.default_rng(0).integers(256, size=(4, 6, *settings().size[::-1], 3), dtype=np.uint8)
    frames, latents = (
        list(np.concatenate(clips)),
        torch.randn(4, 6, *layout_of(settings(), full).latent_shape),
    )
    yield "Captioning 8 frames", target(embeddings.write_captions, "caption_model", frames[:8])
    yield (
        "Captioning 1 frame, offloaded",
        target(embeddings.write_captions, "caption_model", frames[-1:], True),
    )
    yield "Depth of 24 frames", target(embeddings.depth_maps, "depth_model", frames)
    yield "CLIP on 24 frames", target(embeddings.image_embeddings, "image_model", frames, 224), "open_clip"
    yield "CLIP on 16 captions", target(embeddings.text_embeddings, "image_model", captions), "open_clip"
    yield "Conditions of 16 captions", target(embeddings.text_conditions, "video_model", captions)
    yield "Encoding 4 clips", partial(codec.encode_clips, clips)
    for preset in ("standard", "paper"):
        for kind in (SemanticModule, PerceptualModule):
            yield (
                f"An epoch of {kind.__name__}, {preset}",
                partial(train_network, kind, settings(preset=preset), full),
            )
    for name in BACKBONES if full else ["biot"]:
        stage = partial(train_network, SemanticModule, settings(encoder=name, pretrained=False), full)
        yield f"An epoch of SemanticModule, {name}", stage, "torch" if name == "gram" else "braindecode"
    brief = dict(sampling_steps=2, generator_batch=1)
    yield "Sampling 4 clips, standard", partial(generate, settings(), full, 4)
    yield "Sampling 1 clip in 2 steps, offloaded", partial(generate, settings(offload=True, **brief), full, 1)
    tuned = settings(lora_rank=8, generator_steps=4, sampling_steps=1)
    yield "4 steps of fine-tuning, and 1 of sampling", partial(generate, tuned, full, 2), "peft"
    yield "Decoding 4 clips", partial(codec.frames, latents)


def main(full):
    diffusers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    place = torch.cuda.get_device_name() if device().type == "cuda" else "The CPU"
    print(
        f"{place}, PyTorch {torch.__version__}, {'full-size' if full else 'tiny'} models with random weights."
    )
    print(f"{'Stage, with loading its model':<52}{'seconds':>9}{'GPU GB':>9}{'host GB so far':>16}")
    with TemporaryDirectory() as folder:
        os.environ["MINDCINE_CACHE"], models = f"{folder}/cache", {key: f"{folder}/{key}" for key in WRITERS}
        for key, writer in WRITERS.items():
            library = "open_clip" if key == "image_model" else "torch"
            measure(f"Writing the {key}", partial(write, writer, Path(models[key]), full), library)
        for stage in stages(models, full):
            measure(*stage)


if __name__ == "__main__":
    main(full=torch.cuda.is_available())
