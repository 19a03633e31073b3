"""Estimates how much noise each rounding in a model puts on its outputs, in one pass.

Each sample runs forwards through the float graph, and a random direction in its outputs runs
backwards. An error times the gradient where it arises is its effect along that direction, and the
square of that estimates its noise. Gradients also flow back through state, from call to call.
"""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tinsmith.ir import Array, Graph, Node, Op, Value
from tinsmith.quantize.conversion import Converted, ConvertedLayer, Widened
from tinsmith.quantize.gradients import Arrays, backpropagate, finite, random_signs
from tinsmith.quantize.measure import IsolatedLayer
from tinsmith.quantize.parts import PartFinder, slice_sums
from tinsmith.quantize.precision import Precision
from tinsmith.quantize.samples import Progress, Sample, run


@dataclass(frozen=True, eq=False)
class NoiseSource:
    """One rounding: that of a node's operand or result or, with no node, that of an output.

    `error` computes it from the float graph's values in one run. `change` is the choice of
    precisions that removes it or, when layers are being narrowed, that brings it in.
    """

    node: Node[Op] | None
    value: Value
    error: Callable[[Arrays], Array]
    change: Widened


def layer_noise(converted: Converted) -> Iterator[NoiseSource]:
    """Yields the whole error of each layer that is not float32, which any scheme can tell."""

    def error(layer: ConvertedLayer, isolated: IsolatedLayer, exact: Arrays) -> Array:
        return np.asarray(isolated.run(exact) - exact[layer.node.outputs[0]])

    for layer in converted.layers:
        node = layer.node
        if layer.precision is not Precision.FLOAT32:
            own_error = functools.partial(error, layer, IsolatedLayer(converted, layer))
            yield NoiseSource(node, node.outputs[0], own_error, {node: Precision.FLOAT32})


def estimate_noise(
    graph: Graph, sources: Sequence[NoiseSource], samples: Sequence[Sample], progress: Progress
) -> dict[NoiseSource, float]:
    """Returns each source's noise over the signal, summed over the parts of all outputs.

    With state, the samples are consecutive calls. An error that recurs then adds up over them.
    """
    weights = _output_weights(graph, samples)
    meter, generator = (
        _EffectMeter(sources, is_coherent=bool(graph.states)),
        np.random.default_rng(0),
    )
    from_later_calls: dict[Value, Array] = {}
    for done, sample in enumerate(reversed(samples), 1):
        exact: dict[Value, Array] = {}
        run(graph, sample, exact.__setitem__)
        seeds = {v: weight * random_signs(generator, v.shape) for v, weight in weights.items()}
        for value, seed in seeds.items():
            meter.add(exact, None, value, seed)
        for state in graph.states:
            if state.value in from_later_calls:
                seeds[state.update] = seeds.get(state.update, 0) + from_later_calls[state.value]
        from_later_calls = backpropagate(graph, exact, seeds, functools.partial(meter.add, exact))
        progress("ranking layers", done, len(samples))
    return {source: meter.noise(source) for source in sources}


class _EffectMeter:
    """Sums the effects of each source's error, element by element."""

    def __init__(self, sources: Sequence[NoiseSource], is_coherent: bool) -> None:
        self._is_coherent = is_coherent
        self._sources: dict[tuple[Node[Op] | None, Value], list[NoiseSource]] = defaultdict(list)
        for source in sources:
            self._sources[source.node, source.value].append(source)
        self._totals: dict[NoiseSource, Array] = defaultdict(lambda: np.zeros(()))

    def add(self, exact: Arrays, node: Node[Op] | None, value: Value, gradient: Array) -> None:
        for source in self._sources.get((node, value), ()):
            with np.errstate(all="ignore"):
                effect = finite(gradient * source.error(exact))
            term = effect if self._is_coherent else _energy(effect)
            self._totals[source] = self._totals[source] + term

    def noise(self, source: NoiseSource) -> float:
        total = self._totals[source]
        return float(_energy(total) if self._is_coherent else total)


def _energy(array: Array) -> Array:
    return np.asarray(np.square(array, dtype=np.float64).sum())


def _output_weights(graph: Graph, samples: Sequence[Sample]) -> dict[Value, Array]:
    """Returns weights that give each part of each judged tensor an energy of 1.

    Gradients do not pass an argmax or a comparison, so what those read is judged like an output.
    """
    deciding = (n for n in graph.nodes if not all(value.dtype.is_float for value in n.outputs))
    candidates = (*graph.outputs, *(value for node in deciding for value in node.inputs))
    judged = [v for v in candidates if v.dtype.is_float and v.data is None and v.type.size]
    finders = {value: PartFinder(value.shape) for value in judged}
    energies = {value: np.zeros(value.shape) for value in judged}

    def observe(value: Value, array: Array) -> None:
        if value in finders:
            finders[value].add(array)
            energies[value] += np.square(finite(array), dtype=np.float64)

    for sample in samples:
        run(graph, sample, observe)
    weights = {}
    for value, energy in energies.items():
        least = np.full(value.shape, energy.sum())
        for part in finders[value].parts():
            index = (slice(None),) * part.axis + (list(part.indices),)
            own = slice_sums(energy, part.axis)[list(part.indices)].sum()
            least[index] = np.minimum(least[index], own)
        with np.errstate(all="ignore"):
            weights[value] = finite(least**-0.5)
    return weights
