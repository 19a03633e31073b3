"""One model at one precision, and the files that are kept for it between runs."""

import hashlib
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from benchmarks.models import Array, Model, Samples, TextModel, eager_outputs, tensors

if TYPE_CHECKING:
    import torch

PRECISIONS = ("float32", "int8", "bfloat16")


@cache
def _samples(model: Model, data: Path) -> Samples:
    return model.samples(data)


@dataclass(frozen=True)
class Case:
    model: Model
    nominal_precision: str
    """One of `PRECISIONS`. Each model says which kind of int8 suits it."""
    data: Path
    cache: Path

    @property
    def quantized(self) -> bool:
        return self.nominal_precision == "int8"

    @property
    def precision(self) -> str:
        return self.model.int8_precision if self.quantized else self.nominal_precision

    @property
    def is_text(self) -> bool:
        return isinstance(self.model, TextModel)

    @property
    def is_transformer(self) -> bool:
        """Whether every runtime gets its own way of quantizing a transformer."""
        return self.model.int8_precision == "dynamic-int8"

    @property
    def samples(self) -> Samples:
        return _samples(self.model, self.data)

    @property
    def folder(self) -> Path:
        """Named for the inputs too, since calibration and batch statistics depend on them."""
        digest = hashlib.sha256()
        for sample in (*self.samples.calibration, *self.samples.held_out):
            digest.update(sample[0].tobytes())
        folder = self.cache / f"{self.model.name}-{digest.hexdigest()[:8]}"
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    def module(self) -> "torch.nn.Module":
        """The same weights, to the bit, for every runtime."""
        import torch

        path = self.folder / "module.pickle"
        if not path.exists():
            torch.save(self.model.module(self.samples), draft := path.with_suffix(".draft"))
            draft.replace(path)
        return torch.load(path, weights_only=False)

    def onnx_file(self) -> Path:
        """The float32 export that ONNX Runtime and MNN start from."""
        import torch

        path = self.folder / "model.onnx"
        if not path.exists():
            module, example = self.module(), tensors(self.samples.example)
            if self.is_text:  # The default attention exports with an IsNaN, which MNN lacks.
                module.set_attn_implementation("eager")
            draft = path.with_suffix(".draft.onnx")
            torch.onnx.export(module, example, draft, external_data=False, verbose=False)
            draft.replace(path)
        return path

    def expected(self) -> Array:
        """What eager PyTorch gives on the held-out samples."""
        path = self.folder / "expected.npy"
        if not path.exists():
            outputs = eager_outputs(self.module(), self.samples.held_out)
            np.save(draft := path.with_suffix(".draft.npy"), outputs)
            draft.replace(path)
        return np.load(path)
