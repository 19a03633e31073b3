"""The pipeline for a language model: trace once, quantize, add the cache, build and check."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tinsmith import targets
from tinsmith.build import build_entry_points
from tinsmith.errors import InputError, UnsupportedError
from tinsmith.frontends.torch.causal_model import WRAPPER, CausalModel
from tinsmith.ir import Array, DType, Interpreter, Node
from tinsmith.ir.builder import rebuilt
from tinsmith.language import checking, weights
from tinsmith.language.graphs import Decoder, unused_primes
from tinsmith.language.model import READ, WRITE, LanguageModel, signature
from tinsmith.ops.causal import CausalAttention
from tinsmith.passes.simplify import simplify
from tinsmith.program.built import BuiltModel
from tinsmith.program.lazy_instance import LazyInstance
from tinsmith.progress import progress
from tinsmith.quantize.measure import FloatReference, measure
from tinsmith.quantize.precision import Precision
from tinsmith.quantize.report import LayerReport
from tinsmith.targets.cpu import CpuTarget
from tinsmith.tin.model import Accuracy, Model, Recipe, detached, positive

_PRECISIONS = (Precision.FLOAT32, Precision.DYNAMIC_INT8, Precision.DYNAMIC_INT4)
_CHUNK = 32
_CHECKED_TOKENS = _CHUNK + 10
_MOST_CACHE_BYTES = 2**31 - 2**27
_MOST_TOKENS = 1 << 20


def compile_language_model(
    model: Any,
    max_tokens: int = 2048,
    precision: str = "dynamic-int8",
    calibration: Any = None,
    target: str = "host",
    threads: int = 1,
) -> LanguageModel:
    """Compiles a causal language model with a cache, and checks the result against PyTorch.

    Args:
        model: a Hugging Face causal model in eval mode, or its name or folder.
        max_tokens: the longest context, which the cache is planned for. It is lowered to the
            model's own limit.
        precision: dynamic-int8, dynamic-int4 or float32.
        calibration: an iterable of token tensors, each `[1, length]`, on which rounding errors are
            made to cancel. Without it, dynamic-int4 uses texts that the model writes itself.
        target: a CPU among those that `tinsmith targets` lists.
        threads: how many a call may use.
    """
    threads, max_tokens = positive("threads", threads), positive("max_tokens", max_tokens)
    recipe = _recipe(target, precision)
    with progress() as show:
        show("Importing")
        source = CausalModel(model)
        max_tokens = min(max_tokens, source.longest or _MOST_TOKENS, _MOST_TOKENS)
        texts = (
            []
            if calibration is None
            else weights.calibration_texts(calibration, source, max_tokens)
        )
        exact = decoder = _traced(source)
        cache = DType.FLOAT32 if recipe.is_float32 else DType.FLOAT16
        _require_small_cache(decoder, max_tokens, cache)
        (text,) = source.write(1, min(_CHECKED_TOKENS, max_tokens), seed=0)
        expected, interpreted = source.logits(text), _interpret(exact, text)
        checking.check_trace(source.name, expected, interpreted)
        layers: Sequence[LayerReport] = ()
        if not recipe.is_float32:
            show("Quantizing")
            converted = weights.quantized(exact, source, recipe.precision, texts, max_tokens)
            sample = _sample(exact, text)
            layers = measure(
                FloatReference(exact.graph), converted, [sample], lambda *_: None
            ).layers
            decoder = Decoder(converted.graph)
            interpreted = _interpret(decoder, text)
        decoder = Decoder(detached(decoder.graph))
        show(f"Building for {target}")
        lengths = {READ: min(_CHUNK, max_tokens), WRITE: 1}
        graphs = [decoder.with_cache(length, max_tokens, cache) for length in lengths.values()]
        executables = build_entry_points(graphs, recipe, threads)
        accuracy = _accuracy(expected, interpreted, layers)
        models = [
            Model(
                graph,
                signature(length, expected.shape[1], max_tokens, source.end_tokens),
                (
                    text[:, :length].astype(np.int32),
                    np.zeros(1, np.int32),
                    np.full(1, length, np.int32),
                ),
                recipe,
                accuracy if name == READ else replace(accuracy, layers=()),
                (),
                name,
            )
            for (name, length), graph in zip(lengths.items(), graphs, strict=True)
        ]
        if place := executables[0].runs_on:
            show("Checking against PyTorch")
            runners = dict(zip(lengths, executables, strict=True))
            figure = checking.check_target(
                runners, lengths[READ], text, expected, interpreted, recipe.is_float32
            )
            models = [
                replace(m, accuracy=replace(m.accuracy, example_sqnr_db=figure, checked_on=place))
                for m in models
            ]
    compiled = LanguageModel(LazyInstance.of(BuiltModel(models, executables, threads)))
    if warning := compiled.report.warning:
        warnings.warn(warning, stacklevel=2)
    return compiled


def _recipe(target: str, precision: str) -> Recipe:
    if not isinstance(targets.find(target), CpuTarget):
        raise UnsupportedError(f"A language model needs a CPU, and {target} is an accelerator.")
    if Precision.named(precision) not in _PRECISIONS:
        names = ", ".join(choice.value for choice in _PRECISIONS)
        raise InputError(f"A language model's precision is one of {names}, and not {precision}.")
    return Recipe(target, Precision(precision))


def _traced(source: CausalModel) -> Decoder:
    graph = source.trace(*unused_primes(source.extents()))
    if graph.states or not any(isinstance(node.op, CausalAttention) for node in graph.nodes):
        raise UnsupportedError(
            f"{source.name} does not mix its tokens through Transformers' attention interface"
            " alone, so it cannot be given a cache."
        )

    def with_own_path(b: Any, node: Node[Any], operands: list[Any]) -> Any:
        b.origin = replace(node.origin, module=node.origin.module.removeprefix(WRAPPER).lstrip("."))

    return Decoder(simplify(rebuilt(graph, with_own_path)[0]))


def _require_small_cache(decoder: Decoder, max_tokens: int, dtype: DType) -> None:
    """Refuses a cache that the 32-bit offsets of generated code cannot reach."""
    layers = (node for node in decoder.graph.nodes if isinstance(node.op, CausalAttention))
    elements = sum(value.type.size for node in layers for value in node.inputs[1:3])
    each = elements // decoder.graph.inputs[0].shape[1] * np.dtype(dtype.numpy).itemsize
    if max_tokens * each > _MOST_CACHE_BYTES:
        raise InputError(
            f"The cache takes {each:,} bytes a token, and must stay below 2 GB.\n"
            f"  Give a max_tokens of at most {_MOST_CACHE_BYTES // each}."
        )


def _interpret(decoder: Decoder, text: Array) -> Array:
    logits: Array = Interpreter(decoder.whole_text(text.shape[1])).run([text])[0][0]
    return logits


def _sample(decoder: Decoder, text: Array) -> tuple[Array, ...]:
    """Returns inputs in the traced shapes, from the start of a text."""
    tokens, _, rows = (value.shape[-1] for value in decoder.graph.inputs)
    positions = np.arange(tokens) % text.shape[1]
    return text[:, positions], positions[None], np.arange(tokens - rows, tokens)


def _accuracy(expected: Array, actual: Array, layers: Sequence[LayerReport]) -> Accuracy:
    figures, divergence = (
        (checking.sqnr_db(expected, actual),),
        checking.divergence(expected, actual),
    )
    return Accuracy(figures, tuple(layers), divergence=max(divergence, 0.0))
