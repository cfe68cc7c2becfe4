"""Models with random weights, of the real classes and in the real layouts: tiny, or of `full` size."""

import json
import sys
import warnings
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import diffusers
import numpy as np
import safetensors.torch
import torch
import transformers
from tokenizers.pre_tokenizers import ByteLevel

from mindcine.core.tensors import seeded
from mindcine.models.backbones import Gram

_TINY: dict[str, Any] = dict(hidden_size=16, intermediate_size=16, num_hidden_layers=1, num_attention_heads=2)
_SQUARE = {"height": 32, "width": 32}


def _vocabulary(*special: str, suffixes: tuple[str, ...] = ("",)) -> dict[str, int]:
    letters = [letter + suffix for suffix in suffixes for letter in sorted(ByteLevel.alphabet())]
    return {token: number for number, token in enumerate([*special, *letters])}


def write_clip(folder: Path, full: bool = False) -> None:
    import open_clip

    text = dict(context_length=77, vocab_size=49408, width=16, heads=2, layers=1)
    config = dict(
        embed_dim=16,
        text_cfg=text,
        vision_cfg=dict(image_size=32, patch_size=8, width=16, head_width=8, layers=2),
    )
    config = open_clip.get_model_config("ViT-L-14-quickgelu") if full else config
    folder.mkdir(exist_ok=True)
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    safetensors.torch.save_file(open_clip.CLIP(**config).state_dict(), folder / "open_clip_model.safetensors")


def write_depth_anything(folder: Path, full: bool = False) -> None:
    layers = _TINY | dict(num_hidden_layers=4, out_indices=[1, 2, 3, 4], reshape_hidden_states=False)
    sizes = dict(
        reassemble_hidden_size=16, neck_hidden_sizes=[8] * 4, fusion_hidden_size=8, head_hidden_size=8
    )
    config = transformers.DepthAnythingConfig(
        backbone_config=transformers.Dinov2Config(image_size=56, **layers), initializer_range=0.2, **sizes
    )
    model = transformers.DepthAnythingForDepthEstimation(
        transformers.DepthAnythingConfig() if full else config
    )
    model.head.conv3.weight.data.abs_()  # Or its last ReLU may leave nothing.
    model.save_pretrained(folder)
    transformers.DPTImageProcessorPil(
        size=dict.fromkeys(_SQUARE, 518 if full else 56), keep_aspect_ratio=True, ensure_multiple_of=14
    ).save_pretrained(folder)


def write_blip2(folder: Path, full: bool = False) -> None:
    vocabulary = _vocabulary("<s>", "<pad>", "</s>", "<image>")
    tokenizer = transformers.GPT2Tokenizer(
        vocabulary, [], bos_token="</s>", eos_token="</s>", unk_token="</s>", pad_token="<pad>"
    )
    language = _TINY | dict(
        model_type="opt", vocab_size=len(vocabulary), ffn_dim=16, word_embed_proj_dim=16, init_std=1.0
    )
    vision = _TINY | dict(image_size=32, patch_size=8, initializer_range=0.2)
    queries = _TINY | dict(encoder_hidden_size=16, initializer_range=1.0)
    config = transformers.Blip2Config(
        vision_config=vision,
        qformer_config=queries,
        text_config=language,
        num_query_tokens=2,
        image_token_index=3,
        initializer_range=1.0,
    )
    if full:
        opt = dict(
            hidden_size=2560,
            ffn_dim=10240,
            word_embed_proj_dim=2560,
            num_hidden_layers=32,
            num_attention_heads=32,
        )
        config = transformers.Blip2Config(text_config=opt | {"model_type": "opt"}, image_token_index=3)
    dtype = torch.float16 if full else torch.float32
    transformers.AutoModelForImageTextToText.from_config(config, dtype=dtype).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    transformers.BlipImageProcessorPil(size=dict.fromkeys(_SQUARE, 224 if full else 32)).save_pretrained(
        folder
    )


def write_videomae(folder: Path) -> None:
    model = transformers.VideoMAEForVideoClassification(
        transformers.VideoMAEConfig(image_size=32, num_labels=50, **_TINY)
    )
    for name, weights in model.named_parameters():
        if name.endswith("bias"):
            torch.nn.init.normal_(weights, std=0.1)
    model.save_pretrained(folder)
    transformers.VideoMAEImageProcessorPil(size={"shortest_edge": 32}, crop_size=_SQUARE).save_pretrained(
        folder
    )


def write_vit(folder: Path) -> None:
    config = transformers.ViTConfig(image_size=32, num_labels=50, initializer_range=0.5, **_TINY)
    transformers.ViTForImageClassification(config).save_pretrained(folder)
    transformers.ViTImageProcessorPil(size=_SQUARE).save_pretrained(folder)


def write_dinov2(folder: Path) -> None:
    transformers.Dinov2Model(transformers.Dinov2Config(image_size=56, **_TINY)).save_pretrained(folder)


def write_resnet(folder: Path) -> None:
    import timm
    from timm.models._hub import save_for_hf

    save_for_hf(timm.create_model("test_resnet"), folder, safe_serialization=True)


def write_vae(folder: Path, full: bool = False) -> None:
    blocks = dict(down_block_types=["DownEncoderBlock2D"] * 4, up_block_types=["UpDecoderBlock2D"] * 4)
    tiny, real = (
        dict(block_out_channels=[4] * 4, norm_num_groups=2),
        dict(block_out_channels=[128, 256, 512, 512], layers_per_block=2),
    )
    diffusers.AutoencoderKL(**real if full else tiny, **blocks).save_pretrained(folder)


def write_stable_diffusion(folder: Path, full: bool = False) -> None:
    blocks = dict(
        down_block_types=["CrossAttnDownBlock2D", "DownBlock2D"],
        up_block_types=["UpBlock2D", "CrossAttnUpBlock2D"],
    )
    sizes = dict(
        block_out_channels=[8, 16],
        layers_per_block=1,
        norm_num_groups=2,
        cross_attention_dim=16,
        attention_head_dim=2,
    )
    diffusers.UNet2DConditionModel(
        sample_size=64, **dict(cross_attention_dim=768) if full else blocks | sizes
    ).save_pretrained(folder / "unet")
    vocabulary = _vocabulary("<|startoftext|>", "<|endoftext|>", suffixes=("", "</w>"))
    real = dict(hidden_size=768, intermediate_size=3072, num_attention_heads=12)
    text = real if full else _TINY | dict(vocab_size=len(vocabulary))
    config = transformers.CLIPTextConfig(bos_token_id=0, eos_token_id=1, pad_token_id=1, **text)
    transformers.CLIPTextModel(config).save_pretrained(folder / "text_encoder")
    transformers.CLIPTokenizer(vocabulary, [], model_max_length=77).save_pretrained(folder / "tokenizer")
    betas = dict(beta_start=0.00085, beta_end=0.012, beta_schedule="scaled_linear")
    diffusers.PNDMScheduler(skip_prk_steps=True, steps_offset=1, **betas).save_pretrained(
        folder / "scheduler"
    )


_FOUNDATION_MODELS = {
    "biot": ("BIOT", dict(embed_dim=32, num_heads=2, num_layers=1)),
    "labram": ("Labram", dict(num_layers=1)),
    "eegpt": ("EEGPT", dict(embed_dim=32, num_heads=2, depth=1)),
    "cbramod": ("CBraMod", dict(n_layer=1, dim_feedforward=32)),
}


def _write_gram(path: Path) -> None:
    "As its pretraining saves it: with spare weights, an optimizer whose rates are NumPy's, and an `addict.Dict`."
    options = type(
        "Dict",
        (dict,),
        {
            "__module__": "addict.addict",
            "__getnewargs__": lambda self: tuple(self.items()),
            "__getstate__": lambda self: self,
        },
    )
    spare = dict.fromkeys(
        ["mask_token", "decoder_embed.weight", "mimic_head.bias", "vqgan.quantize.embedding"], torch.zeros(1)
    )
    with patch.dict(
        sys.modules, {"addict": SimpleNamespace(), "addict.addict": SimpleNamespace(Dict=options)}
    ):
        rates = {"lr": np.cos(0.5), "weight_decay": np.float64(0.05)}
        rest = {"optimizer": {"state": {}, "param_groups": [rates]}, "epoch": 9}
        config = options(n_embd=200, model_path=Path("runs/model"), tuning=options(lr=0.1))
        torch.save({"model": Gram(depth=3).state_dict() | spare, "cf": config} | rest, path)


def write_motion_adapter(folder: Path, full: bool = False) -> None:
    sizes = dict(motion_layers_per_block=1, motion_num_attention_heads=2, motion_norm_num_groups=2)
    diffusers.MotionAdapter(**{} if full else sizes | dict(block_out_channels=[8, 16])).save_pretrained(
        folder
    )


def write_foundation_model(encoder: str, folder: Path) -> str:
    "Write one under `folder`, for 15 s of 18 channels, and return its path."
    path = folder / f"random-weights-{encoder}"
    with seeded(0), warnings.catch_warnings(action="ignore"):
        if encoder == "gram":
            _write_gram(path)
        else:
            import braindecode.models

            kind, sizes = _FOUNDATION_MODELS[encoder]
            getattr(braindecode.models, kind)(
                n_outputs=2, n_chans=18, n_times=3000, sfreq=200, **sizes
            ).save_pretrained(path)
    return str(path)


def write_stand_ins(folder: Path) -> dict[str, str]:
    "Write them all under `folder`, and return the settings that use them."
    writers = {
        "image_model": write_clip,
        "depth_model": write_depth_anything,
        "caption_model": write_blip2,
        "codec": write_vae,
        "video_model": write_stable_diffusion,
        "motion_model": write_motion_adapter,
        "video_classifier": write_videomae,
        "feature_model": write_resnet,
        "patch_model": write_dinov2,
        "frame_classifier": write_vit,
    }
    settings = {key: str(folder / f"random-weights-{key}") for key in writers}
    transformers.utils.logging.disable_progress_bar()
    with seeded(0):
        for key, write in writers.items():
            write(Path(settings[key]))
    return (
        settings
        | dict.fromkeys(["text_model", "clip_judge"], settings["image_model"])
        | dict(inception_judge="", alexnet_judge="")
    )


def in_use(study: Path, settings: dict[str, Any]) -> dict[str, Any]:
    "Those of `settings` that have an effect on a run of `study`. It would refuse the others."
    from mindcine import load
    from mindcine.unused import idle_settings

    trials = load(study)
    idle = idle_settings(trials.resolve(settings), trials)
    return {key: value for key, value in settings.items() if key not in idle}
