"""EfficientDet-Lite0 in int8, with seeded random weights and real batch statistics. Needs effdet.

python -m examples.efficientdet
"""

import effdet
import torch
from torch import Tensor, nn

import tinsmith
from examples.common import compare, images, show, with_batch_statistics


class Anchors(nn.Module):
    """Joins the levels of the pyramid: a row of class logits and a box for each anchor."""

    def __init__(self, detector: nn.Module) -> None:
        super().__init__()
        self.detector = detector

    def forward(self, image: Tensor) -> list[Tensor]:
        widths = self.detector.config.num_classes, 4
        return [
            torch.cat([x.permute(0, 2, 3, 1).reshape(len(x), -1, width) for x in levels], 1)
            for levels, width in zip(self.detector(image), widths, strict=True)
        ]


if __name__ == "__main__":
    torch.manual_seed(0)
    detector = effdet.create_model("tf_efficientdet_lite0", pretrained_backbone=False)
    model = with_batch_statistics(Anchors(detector), images(8, 320))
    unseen, *calibration = images(9, 320).split(1)
    for precision, data in (("float32", None), ("int8", calibration)):
        program = tinsmith.compile(model, (calibration[0],), precision=precision, calibration=data)
        show(precision, program, compare(program, model, unseen))
