"""Gives an input a scale and an offset for each channel, where one scale would lose a channel.

Pascals beside amperes cannot share 256 codes. The caller then encodes each channel by itself, and
the inverse is folded into the first layers. An input keeps its one scale unless the outputs are
measured to suffer from it, since the caller's code depends on that interface.
"""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from tinsmith.errors import InputError
from tinsmith.ir import Array, DType, Graph, Value
from tinsmith.ops.elementwise import Binary
from tinsmith.quantize.affine import Affine, fold_normalization
from tinsmith.quantize.forms import carried, is_mask
from tinsmith.quantize.graphs import connected
from tinsmith.quantize.samples import Sample, run
from tinsmith.quantize.scoring import OutputScore, Scorer, worst_sqnr_db

_LEAST_GOOD_SQNR_DB = 32.0
"""One scale stays if its rounding alone leaves the outputs this much."""
_LEAST_GAIN_DB = 6.0
_LEAST_SPREAD = 4.0
"""Nothing is tried unless some channel spans less than the whole input by this factor."""
_LEAST_ROWS = 4
_MOST_TRIALS = 32

_Scalings = Mapping[Value, Affine]


def scale_inputs(graph: Graph, samples: Sequence[Sample]) -> Graph:
    """Returns an equivalent graph, with its inputs scaled and their normalization folded."""
    inputs = {
        x: np.stack([sample[index] for sample in samples])
        for index, x in enumerate(graph.inputs)
        if x.dtype is DType.FLOAT32 and x.rank and x.type.size
    }
    inputs = {
        x: stack
        for x, stack in inputs.items()
        if np.isfinite(stack).all() and not is_mask(graph, x)
    }
    # Inputs that are concatenated share one scale, and so are decided together.
    pairs = [(x, node.outputs[0]) for node in graph.nodes for x in carried(node)]
    groups = connected([*pairs, *((x, x) for x in inputs)])
    scalings: dict[Value, Affine] = {}
    for group in dict.fromkeys(groups[x] for x in inputs):
        stacks = {x: inputs[x] for x in group if x in inputs}
        scalings.update(_chosen(graph, stacks, samples[:_MOST_TRIALS]))
    return fold_normalization(graph, scalings).graph


def _chosen(graph: Graph, stacks: Mapping[Value, Array], samples: Sequence[Sample]) -> _Scalings:
    """Returns the first scalings that fold into the graph and are worth a new interface."""
    unscaled = {x: Affine.identity(x.rank) for x in stacks}
    before: Sequence[OutputScore] = ()
    for scalings in _candidates(graph, stacks):
        finest = max(float(np.abs(affine.gains).max()) for affine in scalings.values())
        if _span(stacks, unscaled) * finest < _LEAST_SPREAD * _span(stacks, scalings):
            continue
        if not fold_normalization(graph, scalings).is_complete:
            continue
        before = before or _scores(graph, stacks, unscaled, samples)
        if all(score.reaches(_LEAST_GOOD_SQNR_DB) for score in before):
            break
        old, new = map(worst_sqnr_db, (before, _scores(graph, stacks, scalings, samples)))
        if old is None or new is None or old >= _LEAST_GOOD_SQNR_DB or new >= old + _LEAST_GAIN_DB:
            return scalings
    return {}


def _candidates(graph: Graph, stacks: Mapping[Value, Array]) -> Iterator[_Scalings]:
    """Yields the model's own normalization, and then ones from the data, the best axis first."""
    own = {x: _own_normalization(graph, x) for x in stacks}
    if all(_is_even(stacks[x], affine) for x, affine in own.items()):
        yield own
    (first, stack), *_ = stacks.items()
    axes = [a for a in range(first.rank) if stack.size // first.shape[a] >= _LEAST_ROWS]
    axes.sort(key=lambda axis: -np.log(_from_data(stack, axis, True).gains).mean())
    for centered in True, False:
        for axis in axes if all(x.rank == first.rank for x in stacks) else ():
            yield {x: _from_data(stack, axis, centered) for x, stack in stacks.items()}
    yield own


def _own_normalization(graph: Graph, x: Value) -> Affine:
    """Returns the affine map that the model applies to an input before anything else."""
    affine = Affine.identity(x.rank)
    while len(users := graph.users[x]) == 1 and isinstance(users[0].op, Binary):
        longer = affine.then(users[0], x)
        if longer is None or longer.gains.min() < 0:
            break
        affine, x = longer, users[0].output
    return affine


def _is_even(stack: Array, affine: Affine) -> bool:
    """Tells whether every channel that varies fills a fair share of the range after the map."""
    mapped = stack * affine.gains + affine.offsets
    spans = np.ptp(mapped, tuple({*range(stack.ndim)} - {axis + 1 for axis in affine.axes}))
    whole = max(mapped.max(), 0) - min(mapped.min(), 0)
    return bool(affine.axes and (spans[spans > 0] * 2 * _LEAST_SPREAD >= whole).all())


def _from_data(stack: Array, axis: int, centered: bool) -> Affine:
    """Returns the map that brings each slice along an axis into about -1 to 1."""
    others = tuple({*range(stack.ndim)} - {axis + 1})
    low, high = (f(stack, others, keepdims=True)[0].astype(np.float64) for f in (np.min, np.max))
    middle = (low + high) / 2 * centered
    reach = np.maximum(high - middle, middle - low)
    # A channel that never varied gets room for its own size or, if it is 0, the finest scale.
    reach = np.where(reach > 0, reach, np.abs(middle))
    reach = np.where(reach > 0, reach, reach[reach > 0].min(initial=1))
    return Affine(1 / reach, -middle / reach)


def _span(stacks: Mapping[Value, Array], scalings: _Scalings) -> float:
    """Returns the width of the range, with 0 in it, that holds all of the scaled inputs."""
    mapped = [stack * scalings[x].gains + scalings[x].offsets for x, stack in stacks.items()]
    return float(max(0, *map(np.max, mapped)) - min(0, *map(np.min, mapped))) or 1.0


def _scores(
    graph: Graph, stacks: Mapping[Value, Array], scalings: _Scalings, samples: Sequence[Sample]
) -> Sequence[OutputScore]:
    """Scores the float graph with nothing rounded but these inputs, to 256 levels."""
    step, scorer = _span(stacks, scalings) / 255, Scorer(len(graph.results))

    def rounded(x: Value, array: Array) -> Array:
        if x not in scalings:
            return array
        roots, steps = scalings[x].roots, step / scalings[x].gains
        return np.asarray(np.rint((array - roots) / steps) * steps + roots)

    for sample in samples:
        try:
            actual = run(graph, tuple(map(rounded, graph.sources, sample)))
        except InputError:
            return [OutputScore(-np.inf)]
        scorer.add(run(graph, sample), actual)
    return scorer.scores()
