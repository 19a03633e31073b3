"""The names under which a `.tin` file stores each record, operator and field.

The quoted names belong to the format and never change, so Python's classes and attributes may be
renamed freely. A field is written `key`, or `key=attribute` where Python's name for it differs.
A member of an enum is stored as its value. `schema.json` is generated from these tables.
"""

import dataclasses
import functools
import typing
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tinsmith.errors import UnsupportedError
from tinsmith.ir import Graph, Origin, Quantization, TensorType, structure
from tinsmith.ir.signature import Signature
from tinsmith.ir.sizes import NamedSize, SizedAxis
from tinsmith.ops import (
    causal,
    contraction,
    control,
    deformable,
    detection,
    elementwise,
    fourier,
    indexing,
    linear_algebra,
    movement,
    normalization,
    pooling,
    recurrent,
    reduction,
    sampling,
    selection,
)
from tinsmith.ops.quantized import binary, dynamic, grouped, primitives, simulated
from tinsmith.ops.quantized import normalization as quantized_normalization
from tinsmith.ops.quantized import pooling as quantized_pooling
from tinsmith.ops.quantized import recurrent as quantized_recurrent
from tinsmith.ops.window import Window
from tinsmith.quantize.report import LayerReport
from tinsmith.tin import model, records


@dataclass(frozen=True)
class StoredField:
    """One attribute of a dataclass: its name in Python, its annotation and its default."""

    attribute: str
    kind: Any
    default: Any

    @property
    def is_required(self) -> bool:
        return self.default is dataclasses.MISSING


@dataclass(frozen=True)
class StoredForm:
    """How a file stores the instances of one dataclass."""

    name: str
    python_class: Any
    keys: str = ""

    @functools.cached_property
    def fields(self) -> Mapping[str, StoredField]:
        """The fields by their keys in the file, in the order in which they are written."""
        hints = typing.get_type_hints(self.python_class).items()
        # `graph_format` turns the body of a loop into its record, and back.
        kinds = {name: records.GraphRecord if kind is Graph else kind for name, kind in hints}
        defaults = {field.name: field.default for field in dataclasses.fields(self.python_class)}
        names = {word.partition("=")[0]: word.rpartition("=")[2] for word in self.keys.split()}
        assert set(names.values()) == set(defaults), f"{self.name} must list all of its fields"
        return {key: StoredField(name, kinds[name], defaults[name]) for key, name in names.items()}


def _by_name(*forms: StoredForm) -> Mapping[str, StoredForm]:
    return {form.name: form for form in forms}


RECORDS = _by_name(
    StoredForm("Manifest", records.Manifest, "version recipe entry_points"),
    StoredForm(
        "Recipe",
        model.Recipe,
        "target precision min_sqnr_db max_ram_bytes strict cpu_modules target_options"
        " module_precision max_flash_bytes streaming tune",
    ),
    StoredForm(
        "EntryPoint", records.EntryPointRecord, "name signature graph example accuracy fingerprints"
    ),
    StoredForm("Streaming", model.Streaming, "axis step window"),
    StoredForm(
        "Signature",
        Signature,
        "arguments positional result written notes refuses_nan sizes sized_outputs",
    ),
    StoredForm("NamedSize", NamedSize, "name least most axes"),
    StoredForm("SizedAxis", SizedAxis, "input axis scale offset"),
    StoredForm("Group", structure.Group, "container keys children class_name"),
    StoredForm("Port", structure.Port, "name dtype shape channels_last bfloat16"),
    StoredForm("Fixed", structure.Fixed, "value"),
    StoredForm("Graph", records.GraphRecord, "inputs states constants origins nodes outputs"),
    StoredForm("TensorType", TensorType, "dtype shape quantization"),
    StoredForm("Quantization", Quantization, "scales zero_point axis offsets"),
    StoredForm("State", records.StateRecord, "name initial update"),
    StoredForm("Constant", records.ConstantRecord, "tensor quantization"),
    StoredForm("Origin", Origin, "module file line code"),
    StoredForm("Node", records.NodeRecord, "op attributes inputs origin"),
    StoredForm("Window", Window, "size stride dilation padding"),
    StoredForm(
        "Accuracy",
        model.Accuracy,
        "output_sqnr_db layers example_sqnr_db checked_on output_agreement worst_parts"
        " disagreements warnings output_distance_codes divergence",
    ),
    StoredForm(
        "Layer", LayerReport, "origin ops precision sqnr_db local_sqnr_db note multiply_adds"
    ),
    StoredForm("Fingerprint", model.Fingerprint, "module checksum"),
)

OPERATORS = _by_name(
    StoredForm("Unary", elementwise.Unary, "function"),
    StoredForm("Binary", elementwise.Binary, "function"),
    StoredForm("Compare", elementwise.Compare, "comparison"),
    StoredForm("Select", elementwise.Select),
    StoredForm("Clamp", elementwise.Clamp, "low high"),
    StoredForm("Cast", elementwise.Cast, "dtype"),
    StoredForm("Reshape", movement.Reshape, "shape"),
    StoredForm("Transpose", movement.Transpose, "permutation"),
    StoredForm("Broadcast", movement.Broadcast, "shape"),
    StoredForm("Slice", movement.Slice, "start shape step"),
    StoredForm("Concat", movement.Concat, "axis"),
    StoredForm("Pad", movement.Pad, "padding value"),
    StoredForm("Take", indexing.Take, "axis wrap"),
    StoredForm("Put", indexing.Put, "axis wrap combine"),
    StoredForm("Gather", indexing.Gather, "axis"),
    StoredForm("Scatter", indexing.Scatter, "axis combine"),
    StoredForm("Reduce", reduction.Reduce, "reduction axes"),
    StoredForm("ArgReduce", reduction.ArgReduce, "axis largest index_dtype"),
    StoredForm("Scan", reduction.Scan, "reduction axis"),
    StoredForm("TopK", reduction.TopK, "k axis largest index_dtype"),
    StoredForm("Linear", contraction.Linear),
    StoredForm("MatMul", contraction.MatMul),
    StoredForm("Conv", contraction.Conv, "window groups"),
    StoredForm("ConvTranspose", contraction.ConvTranspose, "window groups"),
    StoredForm("MaxPool", pooling.MaxPool, "window"),
    StoredForm("AveragePool", pooling.AveragePool, "window counted divisor"),
    StoredForm("Resize", pooling.Resize, "interpolation extents step centered"),
    StoredForm("GridSample", sampling.GridSample, "blend outside corners"),
    StoredForm("Softmax", normalization.Softmax, "axis log"),
    StoredForm("LayerNorm", normalization.LayerNorm, "epsilon"),
    StoredForm("RmsNorm", normalization.RmsNorm, "epsilon"),
    StoredForm("GroupNorm", normalization.GroupNorm, "groups epsilon"),
    StoredForm("Attention", normalization.Attention, "scale"),
    StoredForm("CausalAttention", causal.CausalAttention, "scale window cap"),
    StoredForm("Fft", fourier.Fft, "kind length"),
    StoredForm("Recurrent", recurrent.Recurrent, "cell"),
    StoredForm("If", control.If, "body otherwise"),
    StoredForm("WhileLoop", control.WhileLoop, "body carried"),
    StoredForm("ScanLoop", control.ScanLoop, "body carried scanned"),
    StoredForm("TrueIndices", selection.TrueIndices),
    StoredForm("NonMaxSuppression", detection.NonMaxSuppression, "threshold limit"),
    StoredForm("SeparateGroups", detection.SeparateGroups),
    StoredForm("RoiAlign", detection.RoiAlign, "bins scale samples aligned maximum"),
    StoredForm("DeformableWindows", deformable.DeformableWindows, "window"),
    StoredForm("Solve", linear_algebra.Solve),
    StoredForm("Cholesky", linear_algebra.Cholesky),
    StoredForm("Quantize", primitives.Quantize, "dtype quantization"),
    StoredForm("Dequantize", primitives.Dequantize),
    StoredForm("Reinterpret", primitives.Reinterpret, "quantization"),
    StoredForm("Rescale", primitives.Rescale, "multipliers shifts dtype quantization"),
    StoredForm("Table", primitives.Table),
    StoredForm("FakeQuantize", simulated.FakeQuantize, "dtype quantization low high"),
    StoredForm("DynamicLinear", dynamic.DynamicLinear),
    StoredForm("GroupedLinear", grouped.GroupedLinear, "rounds_input"),
    StoredForm("GroupedEmbedding", grouped.GroupedEmbedding, "wrap"),
    StoredForm("QuantizedAdd", binary.QuantizedAdd, "multipliers shift dtype quantization"),
    StoredForm("AnchoredAdd", binary.AnchoredAdd, "multipliers rescale"),
    StoredForm("QuantizedCell", quantized_recurrent.QuantizedCell, "cell"),
    StoredForm("QuantizedMultiply", binary.QuantizedMultiply, "rescale"),
    StoredForm("QuantizedAveragePool", quantized_pooling.QuantizedAveragePool, "window rescale"),
    StoredForm("QuantizedResize", quantized_pooling.QuantizedResize, "extents step centered"),
    StoredForm("QuantizedSum", quantized_pooling.QuantizedSum, "axes rescale"),
    StoredForm(
        "QuantizedSoftmax", quantized_normalization.QuantizedSoftmax, "axis dtype quantization"
    ),
    StoredForm("QuantizedLayerNorm", quantized_normalization.QuantizedLayerNorm, "epsilon rescale"),
    StoredForm("QuantizedRmsNorm", quantized_normalization.QuantizedRmsNorm, "epsilon rescale"),
)

_BY_CLASS = {form.python_class: form for form in (*RECORDS.values(), *OPERATORS.values())}


def stored_form(python_class: Any) -> StoredForm:
    """Returns how a class is stored, or raises `UnsupportedError` if a file cannot hold it."""
    if python_class not in _BY_CLASS:
        raise UnsupportedError(f"a .tin file cannot hold a {python_class.__name__}")
    return _BY_CLASS[python_class]
