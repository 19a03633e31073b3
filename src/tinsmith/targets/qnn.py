"""Describes the Qualcomm SoCs that QNN targets. Their NPU is the Hexagon Tensor Processor."""

from dataclasses import dataclass


@dataclass(frozen=True)
class QnnTarget:
    soc: str
    product: str
    precisions: tuple[str, ...] = ("float16", "int8", "a16w8")

    @property
    def name(self) -> str:
        return f"qnn-{self.soc.lower()}"

    @property
    def description(self) -> str:
        return f"the NPU of the {self.product}, run on Qualcomm's HTP simulator"


_INTEGERS_ONLY = ("int8", "a16w8")

TARGETS = (
    QnnTarget("SM8350", "Snapdragon 888", ("int8",)),
    QnnTarget("SM8450", "Snapdragon 8 Gen 1"),
    QnnTarget("SM8475", "Snapdragon 8+ Gen 1"),
    QnnTarget("SM8550", "Snapdragon 8 Gen 2"),
    QnnTarget("SM8635", "Snapdragon 8s Gen 3", _INTEGERS_ONLY),
    QnnTarget("SM8650", "Snapdragon 8 Gen 3"),
    QnnTarget("SM8750", "Snapdragon 8 Elite"),
    QnnTarget("SM8850", "Snapdragon 8 Elite Gen 5"),
    QnnTarget("SM7675", "Snapdragon 7+ Gen 3", _INTEGERS_ONLY),
    QnnTarget("SC8380XP", "Snapdragon X Elite"),
    QnnTarget("SC8480XP", "Snapdragon X2 Elite"),
)
