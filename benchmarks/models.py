"""The models that benchmarks share, and inputs to calibrate and to judge them on."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    import torch

Array = NDArray[Any]
Sample = tuple[Array, ...]

CALIBRATION_SAMPLES = 32
HELD_OUT_SAMPLES = 32
TOKENS = 128

_IMAGENET_MEAN = np.array([0.485, 0.456, 0.406], np.float32)
_IMAGENET_DEVIATION = np.array([0.229, 0.224, 0.225], np.float32)


@dataclass(frozen=True)
class Samples:
    """Inputs at batch 1. The first calibration sample is also the example."""

    calibration: Sequence[Sample]
    held_out: Sequence[Sample]

    @property
    def example(self) -> Sample:
        return self.calibration[0]


@dataclass(frozen=True)
class ImageModel:
    """A timm classifier. Without trained weights it has seeded ones and real batch statistics."""

    name: str
    source: str
    pretrained: bool = False
    int8_precision: str = "int8"
    size: int = 224

    def samples(self, data: Path) -> Samples:
        paths = sorted((data / "photos").glob("*.jpg"))
        needed = CALIBRATION_SAMPLES + HELD_OUT_SAMPLES
        if len(paths) < needed:
            raise SystemExit(f"{data / 'photos'} holds {len(paths)} of the {needed} JPEGs needed")
        photos = [(photo(path, self.size),) for path in paths[:: len(paths) // needed][:needed]]
        return Samples(photos[::2], photos[1::2])

    def module(self, samples: Samples) -> "torch.nn.Module":
        import timm
        import torch

        torch.manual_seed(0)
        module = timm.create_model(self.source, pretrained=self.pretrained).eval()
        if not self.pretrained:
            # timm starts a residual branch's gain at about zero, which would let it be pruned.
            for name, gain in module.named_parameters():
                if name.endswith(("weight", "gamma", "gamma_xca")) and gain.abs().max() < 1e-4:
                    torch.nn.init.constant_(gain, 0.5)
            for layer in module.modules():
                if isinstance(layer, torch.nn.BatchNorm2d):
                    layer.momentum = 1.0
                    layer.train()
            with torch.no_grad():
                module(torch.from_numpy(np.concatenate([x for (x,) in samples.calibration])))
        return module.eval()


@dataclass(frozen=True)
class TextModel:
    """A Transformers encoder as it loads by default, on token ids and their mask."""

    name: str
    source: str
    int8_precision = "dynamic-int8"

    def samples(self, data: Path) -> Samples:
        """Paragraphs of Python's own manual, some cut to length and some padded to it."""
        from pydoc_data.topics import topics

        from tokenizers import Tokenizer

        tokenizer = Tokenizer.from_pretrained(self.source)
        tokenizer.enable_truncation(TOKENS)
        tokenizer.enable_padding(length=TOKENS)
        paragraphs = dict.fromkeys(part for text in topics.values() for part in text.split("\n\n"))
        prose = [text for text in paragraphs if len(text) > 400 and text[0].isalpha()]
        encoded = tokenizer.encode_batch(prose[: CALIBRATION_SAMPLES + HELD_OUT_SAMPLES])
        texts = [(np.array([text.ids]), np.array([text.attention_mask])) for text in encoded]
        return Samples(texts[::2], texts[1::2])

    def module(self, samples: Samples) -> "torch.nn.Module":
        from transformers import AutoModel

        return AutoModel.from_pretrained(self.source).eval()


@dataclass(frozen=True)
class VisionTransformer(ImageModel):
    """A Transformers image encoder as it loads by default."""

    def module(self, samples: Samples) -> "torch.nn.Module":
        from transformers import AutoModel

        return AutoModel.from_pretrained(self.source).eval()


Model = ImageModel | TextModel

RESNET18 = ImageModel("resnet18", "resnet18.a1_in1k", pretrained=True)
MOBILENET_V2 = ImageModel("mobilenet-v2", "mobilenetv2_100", pretrained=False)
MOBILENET_V3 = ImageModel("mobilenet-v3-small", "mobilenetv3_small_100", pretrained=False)
MINILM = TextModel("minilm", "sentence-transformers/all-MiniLM-L6-v2")
DISTILBERT = TextModel("distilbert", "distilbert/distilbert-base-uncased")
DINOV2 = VisionTransformer("dinov2-small", "facebook/dinov2-small", pretrained=True)

HEADLINE: tuple[Model, ...] = (RESNET18, MOBILENET_V2, MOBILENET_V3, MINILM)
HELD_OUT: tuple[Model, ...] = (
    ImageModel("dla46x-c", "dla46x_c"),
    ImageModel("mobilenet-v4-small", "mobilenetv4_conv_small"),
    ImageModel("edgenext-xxs", "edgenext_xx_small", size=256),
    ImageModel("pit-ti", "pit_ti_224", int8_precision="dynamic-int8"),
)
"""Kernels are never profiled or tuned on these, so they show whether a gain is general."""
BROAD: tuple[Model, ...] = (
    ImageModel("resnet50", "resnet50.a1_in1k", pretrained=True),
    ImageModel("regnetx-004", "regnetx_004"),
    ImageModel("efficientnet-b0", "efficientnet_b0"),
    ImageModel("ghostnet", "ghostnet_100"),
    ImageModel("convnext-atto", "convnext_atto"),
    ImageModel("mixnet-s", "mixnet_s"),
    ImageModel("mobilevit-xxs", "mobilevit_xxs", size=256),
    ImageModel("deit-tiny", "deit_tiny_patch16_224", int8_precision="dynamic-int8"),
    *HELD_OUT,
)
"""Residual, grouped, depthwise, ghost, large-kernel, hybrid and transformer networks."""
MODELS = {model.name: model for model in (*HEADLINE, *BROAD)}


def photo(path: Path, size: int = 224) -> Array:
    from PIL import Image, ImageOps

    with Image.open(path) as image:
        pixels = np.asarray(ImageOps.fit(image.convert("RGB"), (size, size)), np.float32) / 255
    normalized = (pixels - _IMAGENET_MEAN) / _IMAGENET_DEVIATION
    return np.ascontiguousarray(normalized.transpose(2, 0, 1)[None])


def tensors(sample: Sample) -> "tuple[torch.Tensor, ...]":
    import torch

    return tuple(map(torch.from_numpy, sample))


def first_output(outputs: Any) -> Array:
    """The logits or the last hidden state, out of whatever a runtime returns."""
    if hasattr(outputs, "shape"):
        return np.array(outputs.numpy() if hasattr(outputs, "numpy") else outputs)
    return first_output(next(iter(outputs.values() if hasattr(outputs, "keys") else outputs)))


def eager_outputs(module: "torch.nn.Module", samples: Sequence[Sample]) -> Array:
    import torch

    with torch.no_grad():
        return np.stack([first_output(module(*tensors(sample))) for sample in samples])


def sqnr_db(expected: Array, actual: Array) -> float:
    signal, noise = np.square(expected, dtype=float), np.square(actual - expected, dtype=float)
    with np.errstate(divide="ignore"):
        return float(10 * np.log10(signal.sum() / noise.sum()))
