"""Defines the intermediate representation, in which every front end, pass and back end meets.

A model is an immutable graph in SSA form: each value is computed once, by one node. Tensors have
static shapes, and their quantization is part of their type.
"""

from tinsmith.ir.builder import Builder, rebuilt, subgraph
from tinsmith.ir.composite import Composite
from tinsmith.ir.graph import Graph, Node, Op, Origin, State, Value, constant
from tinsmith.ir.interpreter import Interpreter, evaluate
from tinsmith.ir.rewrite import Replacement, Rewriter, Rule, rewrite, rule
from tinsmith.ir.text import to_text
from tinsmith.ir.types import Array, DType, Quantization, Shape, Tensor, TensorType
from tinsmith.ir.verifier import InvalidGraphError, require, verify

__all__ = [
    "Array",
    "Builder",
    "Composite",
    "DType",
    "Graph",
    "Interpreter",
    "InvalidGraphError",
    "Node",
    "Op",
    "Origin",
    "Quantization",
    "Replacement",
    "Rewriter",
    "Rule",
    "Shape",
    "State",
    "Tensor",
    "TensorType",
    "Value",
    "constant",
    "evaluate",
    "rebuilt",
    "require",
    "rewrite",
    "rule",
    "subgraph",
    "to_text",
    "verify",
]
