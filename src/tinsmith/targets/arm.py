"""Describes the targets that are reached through TOSA: the format itself, VGF and the Ethos-U."""

from dataclasses import dataclass
from enum import Enum


@dataclass(frozen=True)
class TosaTarget:
    name: str
    description: str


@dataclass(frozen=True)
class VgfTarget:
    name: str
    description: str


class EthosFamily(Enum):
    U55 = "u55"
    U65 = "u65"
    U85 = "u85"


@dataclass(frozen=True)
class EthosTarget:
    family: EthosFamily
    macs: int
    """Multiplications in one cycle."""
    system_config: str
    """The system that Vela assumes, unless the user names another."""

    @property
    def name(self) -> str:
        return f"ethos-{self.family.value}-{self.macs}"

    @property
    def description(self) -> str:
        return f"Arm Ethos-{self.family.name} with {self.macs} MACs, beside a Cortex-M"

    @property
    def cores(self) -> int:
        """How many streams of weights it decodes side by side."""
        return min(max(self.macs // 256, 1), 4)

    @property
    def table_address(self) -> int:
        """Where look-up tables start in the NPU's own RAM. A U55 or a U65 has them last."""
        if self.family is EthosFamily.U85:
            return 0
        return ({32: 16, 64: 16, 128: 24}.get(self.macs, 48) - 2) * 1024


TOSA = TosaTarget("tosa", "TOSA 1.0 flatbuffers, run on Arm's reference model")
VGF = VgfTarget("vgf", "Arm's VGF for Vulkan, run on its emulation layer")

_ETHOS_U = (
    (EthosFamily.U55, (32, 64, 128, 256), "Ethos_U55_High_End_Embedded"),
    (EthosFamily.U65, (256, 512), "Ethos_U65_High_End"),
    (EthosFamily.U85, (128, 256, 512, 1024, 2048), "Ethos_U85_SYS_DRAM_Mid"),
)

TARGETS: tuple[TosaTarget | VgfTarget | EthosTarget, ...] = (
    TOSA,
    VGF,
    *(EthosTarget(family, macs, system) for family, sizes, system in _ETHOS_U for macs in sizes),
)
