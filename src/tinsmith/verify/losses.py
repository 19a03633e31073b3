"""Picks, from the figures that quantization measured, the layers that lose most accuracy."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tinsmith.quantize.report import LayerReport
from tinsmith.quantize.scoring import LEAST_GOOD_SQNR_DB
from tinsmith.tin.model import Model
from tinsmith.verify.locate import Culprit, with_its_input

_MOST_LOSSES = 3
_LOSS_MARGIN_DB = 12


@dataclass(frozen=True)
class Loss:
    """Holds a layer's own SQNR, which it keeps when all other layers are exact.

    That includes the rounding of its input, whose range the layer before it sets, so both are
    named.
    """

    sqnr_db: float
    layer: Culprit

    @property
    def is_severe(self) -> bool:
        return self.sqnr_db < LEAST_GOOD_SQNR_DB

    def __str__(self) -> str:
        return f"{self.sqnr_db:.1f} dB in {self.layer}"


def lossiest(layers: Sequence[LayerReport], count: int) -> list[LayerReport]:
    """Returns the `count` layers that add most noise of their own, the worst first."""

    def local(layer: LayerReport) -> float:
        return math.inf if layer.local_sqnr_db is None else layer.local_sqnr_db

    return sorted((layer for layer in layers if local(layer) < math.inf), key=local)[:count]


def losses(model: Model) -> tuple[Loss, ...]:
    """Returns the layers that lose most, leaving out any that hardly matter beside the worst."""
    found = [
        Loss(layer.local_sqnr_db, with_its_input(model.graph, layer.origin, layer.ops))
        for layer in lossiest(model.accuracy.layers, _MOST_LOSSES)
        if layer.local_sqnr_db is not None
    ]
    return tuple(loss for loss in found if loss.sqnr_db <= found[0].sqnr_db + _LOSS_MARGIN_DB)
