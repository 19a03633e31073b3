"""Quantizes small graphs on random inputs, and judges them against the float graph."""

import numpy as np

from tests.support.random_graphs import random_array
from tinsmith.quantize.pipeline import quantize
from tinsmith.quantize.precision import Precision
from tinsmith.quantize.samples import run
from tinsmith.verify.comparison import sqnr_db


def random_samples(graph, count=16, seed=0):
    generator = np.random.default_rng(seed)
    return [tuple(random_array(generator, x.type) for x in graph.inputs) for _ in range(count)]


def quantized(graph, precision="int8", samples=None, calibrated=True, **options):
    samples = random_samples(graph) if samples is None else samples
    if not calibrated:
        return quantize(graph, Precision(precision), example=samples[0], **options)
    return quantize(graph, Precision(precision), samples, **options)


def worst_sqnr_db(graph, result, samples=None):
    """Of the float outputs; by default on other samples than `quantized` takes."""
    samples = random_samples(graph, seed=1) if samples is None else samples
    expected, actual = (
        zip(*(run(g, s) for s in samples), strict=True) for g in (graph, result.graph)
    )
    pairs = zip(map(np.stack, expected), map(np.stack, actual), strict=True)
    return min(sqnr_db(right, given) for right, given in pairs if right.dtype.kind == "f")


def has_floats(graph):
    values = (*graph.sources, *(value for node in graph.nodes for value in node.outputs))
    return any(value.dtype.is_float for value in values)
