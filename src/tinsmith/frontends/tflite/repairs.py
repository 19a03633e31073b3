"""Corrects, in the oracle's copy alone, two things that TFLite Micro runs and LiteRT cannot.

Old converters gave a depthwise layer's bias the quantized axis of its weight, which LiteRT rejects.
And LiteRT's integer LSTM silently skips its last tanh if the cell's scale is below 2**-15.
"""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tinsmith.frontends.tflite.records import FileTensor, TfliteFile
from tinsmith.ir import DType

_FINEST_CELL_SCALE = 2.0**-15
_CELL_OPERAND = 19

_OLD_BIAS_NOTE = (
    "LiteRT rejects the axis that this old file gives its biases' scales, so it ran a copy with"
    " that field corrected"
)
_FINE_CELL_NOTE = (
    "LiteRT is wrong for an LSTM whose cell has so fine a scale, so it ran a copy with a coarser"
    " scale and the same range"
)


def too_fine_cells(file: TfliteFile) -> set[FileTensor]:
    cells = (
        operator.inputs[_CELL_OPERAND]
        for subgraph in file.subgraphs
        for operator in subgraph.operators
        if isinstance(operator.options, schema.UnidirectionalSequenceLSTMOptionsT)
        and len(operator.inputs) > _CELL_OPERAND
    )
    coded = (cell for cell in cells if cell and cell.holds_codes and cell.dtype is DType.INT16)
    return {cell for cell in coded if cell.channel_scales[0] < _FINEST_CELL_SCALE}


def repair_notes(file: TfliteFile) -> list[str]:
    """Says, for the report, what `repaired` changes in this file."""
    needed = {_OLD_BIAS_NOTE: file.has_old_bias_axes, _FINE_CELL_NOTE: too_fine_cells(file)}
    return [note for note, is_needed in needed.items() if is_needed]


def repaired(content: bytes, file: TfliteFile) -> bytes:
    model, cells = schema.ModelT.InitFromPackedBuf(content), too_fine_cells(file)
    for subgraph, records in zip(model.subgraphs, file.subgraphs, strict=True):
        for tensor, record in zip(subgraph.tensors or (), records.tensors, strict=True):
            if record.scales is not None and len(record.shape) == 1:
                tensor.quantization.quantizedDimension = 0
            if record in cells:
                tensor.quantization.scale = np.array([_FINEST_CELL_SCALE], np.float32)
        for operator, call in zip(subgraph.operators or (), records.operators, strict=True):
            for cell in cells.intersection(call.inputs):
                largest = cell.quantization.scale * DType.INT16.limits[1]
                options = operator.builtinOptions
                options.cellClip = min(options.cellClip or largest, largest)
    builder = flatbuffers.Builder(len(content))
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())
