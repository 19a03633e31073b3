"""The ways in which the import of a node fails. `model.py` turns each into one error for users."""

from collections.abc import Sequence

from tinsmith.errors import InputError, UnsupportedError
from tinsmith.ir import Origin

MALFORMED = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)
"""What a rule raises on a node that breaks the specification, as by a missing input.

Rules take a node to be well formed, and the importer reports these with the node's name.
"""

_ADVICE = {
    "RandomNormal RandomNormalLike RandomUniform RandomUniformLike Multinomial": (
        "draws random numbers, and a compiled model is deterministic.\n"
        "Pass the numbers in as an input."
    ),
    "Unique": (
        "gives a shape that depends on the data, and memory is planned ahead of time.\n"
        "Cut the model before this node with onnx.utils.extract_model."
    ),
}


class NodeError(InputError):
    """A node is damaged, or does not suit the example's shapes. The message names the node."""


class RefusedNodesError(Exception):
    """Carries the refusals of a graph's nodes out to the graph around it."""

    def __init__(self, refused: Sequence[tuple[UnsupportedError, Origin | str]]) -> None:
        super().__init__()
        self.refused = refused


def no_rule(name: str) -> UnsupportedError:
    usual = (
        "is not supported.\n"
        "Write it with the operators in docs/operators.md, or run it outside the model."
    )
    reason = next((text for names, text in _ADVICE.items() if name in names.split()), usual)
    return UnsupportedError(f"{name} {reason}")
