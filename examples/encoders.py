"""Pretrained ViT-Base and the Whisper-tiny encoder, as Transformers loads them. The programs take
the same keywords as the models, and give the same output classes.

    python -m examples.encoders
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from transformers import ViTForImageClassification, WhisperModel

import tinsmith
from examples.common import images, show, sqnr_db


def run(model: nn.Module, keyword: str, sample: Callable[[], Tensor], field: str) -> float:
    program = tinsmith.compile(model.eval(), example_kwargs={keyword: sample()})
    unseen = {keyword: sample()}
    with torch.no_grad():
        decibels = sqnr_db(getattr(model(**unseen), field), getattr(program(**unseen), field))
    show(type(model).__name__, program, decibels)
    return decibels


if __name__ == "__main__":
    torch.manual_seed(0)
    vit = ViTForImageClassification.from_pretrained("google/vit-base-patch16-224")
    run(vit, "pixel_values", lambda: images(1, 224), "logits")
    whisper = WhisperModel.from_pretrained("openai/whisper-tiny").encoder
    run(whisper, "input_features", lambda: torch.randn(1, 80, 3000) / 2, "last_hidden_state")
