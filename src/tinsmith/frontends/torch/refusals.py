"""Words the reasons for which a PyTorch operator is refused, each with what to do about it."""

from torch import Tag
from torch._ops import OpOverload

from tinsmith.errors import UnsupportedError
from tinsmith.frontends.torch.rule import RULES

PACKED_SEQUENCE = (
    "a PackedSequence has a layout that depends on the lengths, which torch.export cannot follow.\n"
    "Run the layer on the padded batch, and pick each sequence's last step with gather."
)
EAGER_QUANTIZED = (
    "the model was quantized by torch.ao.quantization, whose packed layers cannot be exported.\n"
    'Compile the float model with precision="int8", or quantize it with torchao\'s PT2E flow.'
)
FAKE_QUANTIZED = (
    "the model holds the FakeQuantize modules of torch.ao's quantization-aware training.\n"
    'Load its weights into the float model and compile that with precision="int8", or train and'
    " convert it with torchao's PT2E flow, whose scales are kept."
)
_CAUSES_BY_NAME = {
    "fake_quant": FAKE_QUANTIZED,
    "obs_fq": FAKE_QUANTIZED,
    "quantized.": EAGER_QUANTIZED,
    "aten.quantize_per": EAGER_QUANTIZED,
    "aten.dequantize": EAGER_QUANTIZED,
    "pack_padded": PACKED_SEQUENCE,
    "pad_packed": PACKED_SEQUENCE,
}


def operator_name(target: object) -> str:
    if isinstance(target, OpOverload):
        return str(target.overloadpacket)
    return getattr(target, "__name__", str(target))


def no_rule(target: object) -> UnsupportedError:
    name = operator_name(target)
    if cause := next((cause for part, cause in _CAUSES_BY_NAME.items() if part in name), None):
        return UnsupportedError(cause)
    if isinstance(target, OpOverload) and Tag.nondeterministic_seeded in target.tags:
        return UnsupportedError(
            f"{name} draws random numbers, and a compiled model is deterministic.\n"
            "Call model.eval() if this is only for training, or pass the numbers in as an input."
        )
    if isinstance(target, OpOverload) and target.namespace not in ("aten", "prims", "torchvision"):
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
        "Reduce it or pad it to a fixed size before the model returns it, as with"
        " F.pad(kept, (0, 100))[:100]."
    )


def needs_fixed_shapes(target: object) -> UnsupportedError:
    return UnsupportedError(
        f"{operator_name(target)} is not supported on a shape that depends on the data,"
        " or that dynamic_shapes lets vary.\n"
        "Apply it before the selection, or pad the axis to a fixed size first."
    )


def run_time_number(target: object) -> UnsupportedError:
    return UnsupportedError(
        f"{operator_name(target)} takes a number that depends on the data, or on a size that"
        " varies.\n"
        "Keep the number a tensor, and index with index_select or index_copy."
    )


def data_dependent_branch() -> UnsupportedError:
    return UnsupportedError(
        "a branch, a loop or a shape depends on the data, and the graph is fixed ahead of time.\n"
        "Compute both sides and choose with torch.where, or use torch.cond or while_loop.\n"
        "A test for an empty selection can be left out. Take its size with shape[0], not len().\n"
        "To write at a computed index, give the index one axis."
    )


def training_mode(what: str) -> UnsupportedError:
    return UnsupportedError(
        f"{what} is in training mode.\nCall model.eval() before you compile or export."
    )
