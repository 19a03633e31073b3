"""Words the reasons for which a PyTorch operator is refused, each with what to do about it."""

from torch import Tag
from torch._ops import OpOverload

from tinsmith.errors import UnsupportedError
from tinsmith.frontends.torch.rule import RULES


def operator_name(target: object) -> str:
    if isinstance(target, OpOverload):
        return str(target.overloadpacket)
    return getattr(target, "__name__", str(target))


def no_rule(target: object) -> UnsupportedError:
    name = operator_name(target)
    if isinstance(target, OpOverload) and Tag.nondeterministic_seeded in target.tags:
        return UnsupportedError(
            f"{name} draws random numbers, and a compiled model is deterministic.\n"
            "Call model.eval() if this is only for training, or pass the numbers in as an input."
        )
    if isinstance(target, OpOverload) and target.namespace not in ("aten", "prims"):
        return UnsupportedError(
            f"{name} is a custom operator with no kernel.\n"
            "Attach a tile kernel to it with tinsmith.tile.attach (docs/tile.md)."
        )
    if any(known.startswith(f"{name}.") for known in RULES):
        name = str(target)
    return UnsupportedError(
        f"{name} is not supported.\n"
        "Write it with the operators in docs/operators.md, or run it outside the model."
    )


def data_dependent_shape(target: object) -> UnsupportedError:
    return UnsupportedError(
        f"{operator_name(target)} gives a shape that depends on the data,"
        " and memory is planned ahead of time.\n"
        "Use topk with a fixed k, or return the mask."
    )


def training_mode(what: str) -> UnsupportedError:
    return UnsupportedError(
        f"{what} is in training mode.\nCall model.eval() before you compile or export."
    )
