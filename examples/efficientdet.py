"""EfficientDet-Lite0 in int8, with seeded random weights and real batch statistics. Needs effdet.

python -m examples.efficientdet
"""

import torch
from torch import Tensor, nn

import tinsmith
from examples.common import compare, damped, images, show, with_batch_statistics


class Anchors(nn.Module):
    """Joins the levels of the pyramid: a row of class logits and a box for each anchor."""

    def __init__(self, detector: nn.Module, classes: int) -> None:
        super().__init__()
        self.detector, self.classes = detector, classes

    def forward(self, image: Tensor) -> list[Tensor]:
        widths = self.classes, 4
        return [
            torch.cat([x.permute(0, 2, 3, 1).reshape(len(x), -1, width) for x in levels], 1)
            for levels, width in zip(self.detector(image), widths, strict=True)
        ]


def run(model: Anchors, size: int, precision: str) -> float:
    model = with_batch_statistics(damped(model), images(8, size))
    unseen, *samples = images(9, size).split(1)
    calibration = None if precision == "float32" else samples
    program = tinsmith.compile(model, (samples[0],), "host", precision, calibration)
    decibels = compare(program, model, unseen)
    show(precision, program, decibels)
    return decibels


if __name__ == "__main__":
    import effdet

    for precision in ("float32", "int8"):
        torch.manual_seed(0)
        detector = effdet.create_model("tf_efficientdet_lite0", pretrained_backbone=False)
        run(Anchors(detector, detector.config.num_classes), 320, precision)
