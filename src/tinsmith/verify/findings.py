"""Holds the results of a verification, and words them for the user.

A `Verification` has a `Check` for each set of inputs, and a check that failed has a `Fault`.
"""

from dataclasses import dataclass
from enum import Enum

from tinsmith.verify.locate import Culprit


class Stage(Enum):
    """Names the stage of a compilation that a fault is blamed on."""

    IMPORT = "import"
    PASS = "pass"
    MODEL = "model"
    QUANTIZATION = "quantization"
    TARGET = "target"
    DEVICE = "device"
    BOARD = "board"


_VERDICTS = {
    Stage.IMPORT: (
        "The import is at fault: the graph does not compute what the model does. In PyTorch, look"
        " for Python state, randomness or a branch that torch.export does not see."
    ),
    Stage.PASS: "A pass is at fault: simplifying changed the result. This is a bug in Tinsmith.",
    Stage.MODEL: "This is not the model that was compiled: that layer has changed. Compile again.",
    Stage.QUANTIZATION: (
        "Quantization is at fault. Calibrate on inputs like these, or widen layers with"
        " min_sqnr_db (--min-sqnr-db)."
    ),
    Stage.TARGET: (
        "The target is at fault: its result is not the interpreter's. This is a bug in Tinsmith"
        " or in the target's tools."
    ),
    Stage.DEVICE: (
        "The device's result is not the interpreter's. Check its input's layout and encoding, the"
        " arena's size and alignment, and the stack."
    ),
    Stage.BOARD: (
        "The board or its build is at fault. Check the arena's size and alignment, the stack, and"
        " that nothing else writes to either. Then try -O1, or another compiler."
    ),
}


@dataclass(frozen=True)
class Fault:
    """Says what is wrong, which stage is to blame and, if it is known, in which layer."""

    stage: Stage
    detail: str
    layer: Culprit | None = None

    def __str__(self) -> str:
        role = "losing most" if self.stage is Stage.QUANTIZATION else "first"
        place = f"\n  {role} in {self.layer}" if self.layer else ""
        return f"{self.detail}{place}\n  {_VERDICTS[self.stage]}"


@dataclass(frozen=True)
class Saturation:
    """Describes a tensor whose values left its calibrated range.

    `share` is the fraction of its elements that did so in the worst `sample`, and `samples` counts
    the samples in which it was noticeable.
    """

    place: str
    share: float
    sample: int
    samples: int

    def __str__(self) -> str:
        others = f", the worst of {self.samples}," if self.samples > 1 else ""
        return (
            f"sample {self.sample}{others} saturates the calibrated range with {self.share:.0%} of"
            f" the values in {self.place}"
        )


@dataclass(frozen=True)
class Check:
    """Holds the result for one set of inputs.

    `sqnr_db` is that of the worst float output, and `agreement` that of the worst other one.
    `distance_codes` is a quantized file's from its own runtime.
    """

    inputs: str
    sqnr_db: float | None
    fault: Fault | None
    saturated: tuple[Saturation, ...] = ()
    agreement: float | None = None
    distance_codes: float | None = None

    def __str__(self) -> str:
        figure = "" if self.sqnr_db is None else f", {self.sqnr_db:.1f} dB"
        figure += "" if self.agreement is None else f", {self.agreement:.1%} agreement"
        figure += "" if self.distance_codes is None else f", {self.distance_codes:.2f} codes RMS"
        lines = [f"{self.inputs}: {'FAILED' if self.fault else 'ok'}{figure}"]
        lines += [f"  {entry}" for entry in self.saturated]
        return "\n".join([*lines, f"  {self.fault}"] if self.fault else lines)


@dataclass(frozen=True, repr=False)
class Verification:
    """The result of `Program.verify`. It is true if every check passed."""

    checked_on: str
    checks: tuple[Check, ...]
    notes: tuple[str, ...] = ()

    @property
    def fault(self) -> Fault | None:
        return next((check.fault for check in self.checks if check.fault), None)

    @property
    def passed(self) -> bool:
        return self.fault is None

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        verdict = f"{'Passed' if self.passed else 'FAILED'} on {self.checked_on}."
        return "\n".join([*map(str, self.checks), *self.notes, verdict])
