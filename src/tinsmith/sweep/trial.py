"""Compiles a batch of cases as one model, and judges its results.

One compile for many cases is far cheaper than one for each, since tracing and building dominate.
"""

import tempfile
import textwrap
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from tinsmith import api
from tinsmith.data.arrays import as_array
from tinsmith.errors import MismatchError
from tinsmith.frontends.torch.scripts import SideBySide
from tinsmith.program.program import Program
from tinsmith.sweep.cases import HEADER, Case
from tinsmith.verify.comparison import sqnr_db

_ACTIVATION_BITS = {
    "float16": 11,
    "bfloat16": 8,
    "int8": 8,
    "a8w4": 8,
    "a16w8": 16,
    "dynamic-int8": 8,
    "dynamic-int4": 8,
}
_LEAST_SQNR_DB = 15
_SQNR_MARGIN_DB = 15

_TOGETHER = """
class Together(nn.ModuleList):
    def forward(self, *xs):
        return tuple(model(x) for model, x in zip(self, xs))


models, inputs = zip({calls})
model, runs = Together(models).eval(), list(zip(*inputs))
"""
_CHECK = """
import tinsmith

program = tinsmith.compile(
    model, runs[0], {target!r}, {precision!r}, {calibration}, threads={threads}
)
verification = program.verify(inputs=runs[1:2])
assert verification, verification
"""
_ACCURACY_CHECK = """\
expected = torch.stack([model(x) for x in inputs])
error = torch.stack([program.reference(x) for x in inputs]) - expected
assert 20 * torch.log10(expected.norm() / error.norm()) >= {least:.1f}
"""


class InaccurateError(Exception):
    """Quantization lost far more than rounding explains."""


@dataclass(frozen=True)
class BatchTrial:
    """Runs batches at one precision, on any target.

    The first target to get a batch compiles it from PyTorch. The others load the saved `.tin`,
    which is much cheaper, and tests the file format as well.
    """

    precision: str
    threads: int
    _folder: tempfile.TemporaryDirectory[str] = field(default_factory=tempfile.TemporaryDirectory)

    def run(self, cases: Sequence[Case], target: str) -> str:
        """Checks the cases on the target, and says where they ran. It raises if one is wrong."""
        runs = list(zip(*(case.sample().inputs for case in cases), strict=True))
        saved = Path(self._folder.name, f"{hash(tuple(cases))}.tin")
        with warnings.catch_warnings(action="ignore"):
            if saved.exists():
                program = api.load(saved, target, self.threads, verify=False)
            else:
                model = SideBySide([case.sample() for case in cases])
                data = None if self.precision == "float32" else runs
                program = api.compile(
                    model, runs[0], target, self.precision, data, threads=self.threads
                )
                if data:
                    self._check_accuracy(cases, program, runs)
                program.save(saved)
            verification = program.verify(inputs=runs[1:2])
        if verification.fault:
            raise MismatchError(str(verification.fault))
        return verification.checked_on

    def script(self, cases: Sequence[Case], target: str, error: Exception) -> str:
        """Returns a script that needs only torch and Tinsmith, and fails as the cases did."""
        calibration = None if self.precision == "float32" else "runs"
        check = _CHECK.format(**vars(self), target=target, calibration=calibration)
        if len(cases) > 1:
            bodies = (textwrap.indent(f"{c.source()}return model, inputs", "    ") for c in cases)
            functions = "".join(f"def case{i}():\n{body}\n\n" for i, body in enumerate(bodies))
            calls = ", ".join(f"case{index}()" for index in range(len(cases)))
            return HEADER + functions + _TOGETHER.format(calls=calls) + check
        if isinstance(error, InaccurateError):
            check += _ACCURACY_CHECK.format(least=self._least_sqnr_db(cases[0]))
        return f"{HEADER}{cases[0].source()}runs = [(x,) for x in inputs]\n{check}"

    def close(self) -> None:
        self._folder.cleanup()

    def _check_accuracy(
        self, cases: Sequence[Case], program: Program, runs: Sequence[Sequence[object]]
    ) -> None:
        outputs = zip(*(program.reference(*inputs) for inputs in runs), strict=True)
        for index, (case, given) in enumerate(zip(cases, outputs, strict=True)):
            figure = sqnr_db(case.sample().outputs, np.stack(list(map(as_array, given))))
            if figure < _LEAST_SQNR_DB and figure < self._least_sqnr_db(case):
                raise InaccurateError(f"quantization leaves only {figure:.1f} dB of models.{index}")

    def _least_sqnr_db(self, case: Case) -> float:
        """Returns the SQNR to demand: well below PyTorch's with rounding noise at each step."""
        exact = case.sample().outputs
        if not case.is_smooth or np.abs(exact).max() < 1e-3:
            return -np.inf
        noisy = case.sample(_ACTIVATION_BITS[self.precision]).outputs
        return min(_LEAST_SQNR_DB, sqnr_db(exact, noisy) - _SQNR_MARGIN_DB)
