"""RT-DETR with a ResNet-18 backbone, with seeded random weights and real batch statistics. It
picks its queries with `topk`, `repeat` and `gather`, and attends with `grid_sample`.

    python -m examples.rt_detr [PRECISION ...]
"""

import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn
from transformers import RTDetrConfig, RTDetrForObjectDetection, RTDetrResNetConfig

import tinsmith
from examples.common import damped, images, show, sqnr_db, with_batch_statistics


class Detector(nn.Module):
    """Gives each query's class logits and box, and each anchor's class logits."""

    def __init__(self, width: int = 64, queries: int = 300, depth: int = 2) -> None:
        super().__init__()
        widths = [width, 2 * width, 4 * width, 8 * width]
        backbone = RTDetrResNetConfig(
            embedding_size=width,
            hidden_sizes=widths,
            depths=[depth] * 4,
            layer_type="basic",
            out_indices=[2, 3, 4],
        )
        config = RTDetrConfig(
            backbone_config=backbone,
            freeze_backbone_batch_norms=False,
            encoder_in_channels=widths[1:],
            encoder_hidden_dim=4 * width,
            encoder_ffn_dim=16 * width,
            hidden_expansion=0.5,
            d_model=4 * width,
            decoder_in_channels=[4 * width] * 3,
            decoder_ffn_dim=16 * width,
            decoder_layers=depth + 1,
            num_queries=queries,
            num_labels=80,
        )
        self.model = RTDetrForObjectDetection(config)
        # Transformers starts many layers at zero, which would hide them from a comparison.
        for module in self.modules():
            if isinstance(module, nn.Linear | nn.Conv2d | nn.BatchNorm2d | nn.LayerNorm):
                module.reset_parameters()

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        result = self.model(pixel_values=image)
        return result.logits, result.pred_boxes, result.enc_outputs_class


class Result(NamedTuple):
    """The SQNR of the anchors' logits, the share of PyTorch's boxes that are found, and the stack
    bound on Xtensa, which needs its cross compiler."""

    decibels: float
    found: float
    xtensa_stack_bytes: int | None


def run(model: Detector, size: int, precision: str) -> Result:
    """Near ties reorder the queries, so boxes are matched by place and not by index."""
    model = with_batch_statistics(damped(model), images(8, size))
    unseen, *samples = images(9, size).split(1)
    calibration = None if precision == "float32" else samples
    program = tinsmith.compile(model, (samples[0],), "host", precision, calibration)
    with torch.no_grad():
        (_, ours, scores), (_, theirs, expected) = program(unseen), model(unseen)
    decibels = sqnr_db(expected, scores)
    found = float((torch.cdist(theirs, ours, torch.inf).amin(2) < 0.01).float().mean())
    show(precision, program, decibels)
    with tempfile.TemporaryDirectory() as folder:
        program.save(path := Path(folder, "detector.tin"))
        stack_bytes = tinsmith.load(path, "xtensa", verify=False).report.stack_bytes
    print(f"  {found:.0%} of PyTorch's boxes found; stack bound on xtensa: {stack_bytes} bytes")
    return Result(decibels, found, stack_bytes)


if __name__ == "__main__":
    for precision in sys.argv[1:] or ("float32", "int8"):
        torch.manual_seed(0)
        run(Detector(), 640, precision)
