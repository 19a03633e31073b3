"""Lowers the precision of a decoder's weights, and learns from texts how to round them."""

from collections.abc import Iterable, Sequence

import numpy as np

from tinsmith.errors import InputError
from tinsmith.frontends.torch.causal_model import CausalModel
from tinsmith.ir import Array, Interpreter, Node, Op, Value
from tinsmith.language.graphs import Decoder
from tinsmith.language.model import as_tokens
from tinsmith.ops.contraction import Linear
from tinsmith.quantize.conversion import Converted
from tinsmith.quantize.grouped import GroupedScheme
from tinsmith.quantize.mixed import MixedScheme
from tinsmith.quantize.precision import Precision
from tinsmith.quantize.request import Request
from tinsmith.quantize.rounding import InputMoments

_LONGEST_TEXT = 256
_OWN_TEXTS, _OWN_TEXT_LENGTH = 32, 64
_MOST_TEXTS = 256
_GRADIENT_TOKENS = 512


def calibration_texts(calibration: object, model: CausalModel, max_tokens: int) -> list[Array]:
    """Returns the user's texts as int64 `[1, n]`. Long ones are cut into several."""
    if isinstance(calibration, str | bytes) or not isinstance(calibration, Iterable):
        raise InputError(
            f"calibration is an iterable of token tensors, each [1, n], not {calibration!r:.60}"
        )
    texts, most = list[Array](), min(_LONGEST_TEXT, max_tokens)
    for index, ids in enumerate(calibration):
        try:
            tokens = as_tokens(ids, model.vocabulary)
        except InputError as error:
            raise InputError(f"calibration sample {index}: {error}") from None
        texts += np.split(tokens, range(most, tokens.shape[1], most), 1)
        if len(texts) >= _MOST_TEXTS:
            break
    if not texts:
        raise InputError("the calibration is empty.\n  Give some texts like the real ones.")
    return texts[:_MOST_TEXTS]


def quantized(
    decoder: Decoder,
    model: CausalModel,
    precision: Precision,
    texts: Sequence[Array],
    max_tokens: int,
) -> Converted:
    """Converts the decoder. Four bits need texts, so the model writes some if there are none."""
    importance = None
    if precision is Precision.DYNAMIC_INT4:
        texts = texts or model.write(_OWN_TEXTS, min(_OWN_TEXT_LENGTH, max_tokens), seed=1)
        starts = np.cumsum([0, *(text.size for text in texts)])
        importance = model.importance(texts[: int(np.searchsorted(starts, _GRADIENT_TOKENS))])
    scheme = GroupedScheme(decoder.graph, precision, _moments(decoder, texts), importance)
    return MixedScheme(decoder.graph, Request(precision), None, {precision: scheme}).convert({})


def _moments(decoder: Decoder, texts: Sequence[Array]) -> dict[Value, InputMoments]:
    """Returns the moments of each weight's input. Layers that read one input share them."""
    moments: dict[Value, InputMoments] = {}

    def observe(value: Value, array: Array) -> None:
        layers = [node for node in graph.users[value] if _has_constant_weights(node)]
        if layers:
            weights = [layer.inputs[1] for layer in layers]
            if weights[0] not in moments:
                moments.update(dict.fromkeys(weights, InputMoments(1, value.shape[-1])))
            moments[weights[0]].add(layers[0], array)

    for length in {text.size for text in texts}:
        graph = decoder.whole_text(length)
        for text in texts:
            if text.size == length:
                Interpreter(graph).run([text], observe)
    return moments


def _has_constant_weights(node: Node[Op]) -> bool:
    return isinstance(node.op, Linear) and node.inputs[1].data is not None
