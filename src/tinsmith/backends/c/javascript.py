"""Writes what an export for the web adds to the C: a built module, its JavaScript and its types."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from tinsmith.backends.c.regions import RamRegions
from tinsmith.backends.c.rendering import render
from tinsmith.backends.c.source import EntryPlan, joint_sources, weight_files
from tinsmith.backends.interface import ExportOptions, Footprint
from tinsmith.backends.library import Slot
from tinsmith.ir import DType
from tinsmith.ir.structure import Port
from tinsmith.toolchain import wasm

_ARRAYS = {
    "bool": "Uint8Array",
    "float16": "Uint16Array",
    "int64": "BigInt64Array",
    "uint64": "BigUint64Array",
}
"""Other types have arrays of their own names."""


@dataclass(frozen=True)
class WebTensor:
    """An input or an output, as JavaScript knows it."""

    name: str
    accessor: str
    """The C function that gives its address."""
    slot: Slot
    is_channels_last: bool
    refuses_nan: bool = False
    varying: Sequence[dict[str, object]] = ()
    """For an input, each axis that follows a size."""
    real_shape: str | None = None
    """For an output whose shape varies, the C function that gives it."""

    @property
    def stored_array(self) -> str:
        dtype = self.slot.type.dtype.value
        return _ARRAYS.get(dtype, f"{dtype.capitalize()}Array")

    @property
    def array(self) -> str:
        """The kind of array that holds its values as real numbers."""
        type_ = self.slot.type
        return "Float32Array" if type_.quantization or self.is_half else self.stored_array

    @property
    def is_half(self) -> bool:
        return self.slot.type.dtype is DType.FLOAT16

    @property
    def summary(self) -> str:
        type_ = self.slot.type
        varies = self.varying or self.real_shape
        parts = [
            f"{'up to ' if varies else ''}{list(type_.shape)}",
            *["channels last"] * self.is_channels_last,
            f"held as {type_.dtype.value}{' codes' * bool(type_.quantization)}",
        ]
        return ", ".join(parts)

    @property
    def description(self) -> dict[str, object]:
        """What the module's JavaScript reads, less whatever does not apply."""
        type_, quantization = self.slot.type, self.slot.type.quantization
        optional = {
            "quantization": quantization
            and {
                "scales": quantization.broadcast_scales(type_.rank).ravel().tolist(),
                "zeroPoint": quantization.zero_point,
                "axis": quantization.axis,
                "offsets": list(quantization.offsets),
            },
            "refusesNaN": self.refuses_nan,
            "varying": list(self.varying),
            "realShape": self.real_shape,
        }
        always = {"name": self.name, "accessor": self.accessor, "type": type_.dtype.value}
        return {**always, "shape": list(type_.shape), **{k: v for k, v in optional.items() if v}}


@dataclass(frozen=True)
class WebEntry:
    """One entry point, whose C functions start with `prefix`."""

    name: str
    prefix: str
    inputs: Sequence[WebTensor]
    outputs: Sequence[WebTensor]

    @staticmethod
    def of(entry: EntryPlan, model: str) -> "WebEntry":
        prefix, plan, signature = entry.prefix(model), entry.plan, entry.signature
        given: Sequence[Port] = signature.tensors if signature else _numbered("input", plan.inputs)
        results = signature.outputs if signature else _numbered("output", plan.outputs)
        sizes, sized = (signature.sizes, signature.sized_outputs) if signature else ((), ())
        results = results[: len(results) - len(sized) - len(sizes)]
        shapes = {index: f"{prefix}_output_{i}" for i, index in enumerate(sized, len(results))}
        inputs = [
            WebTensor(
                name,
                f"{prefix}_input_{i}",
                plan.inputs[i],
                port.channels_last,
                refuses_nan=bool(signature and i in signature.refuses_nan),
                varying=[
                    {
                        "axis": port.permutation.index(axis.axis),
                        "size": size.name,
                        "least": axis.extent(size.least),
                        "scale": axis.scale,
                        "offset": axis.offset,
                    }
                    for size in sizes
                    for axis in size.axes
                    if axis.input == i
                ],
            )
            for i, (name, port) in enumerate(zip(_keys(given), given, strict=True))
        ]
        outputs = [
            WebTensor(
                name,
                f"{prefix}_output_{i}",
                plan.outputs[i],
                port.channels_last,
                real_shape=shapes.get(i),
            )
            for i, (name, port) in enumerate(zip(_keys(results), results, strict=True))
        ]
        return WebEntry(entry.name, prefix, inputs, outputs)

    @property
    def description(self) -> dict[str, object]:
        inputs, outputs = ([x.description for x in xs] for xs in (self.inputs, self.outputs))
        return {"name": self.name, "prefix": self.prefix, "inputs": inputs, "outputs": outputs}


def web_files(entries: Sequence[EntryPlan], name: str, options: ExportOptions) -> dict[str, bytes]:
    """Returns the files that make an export's folder a JavaScript package."""
    plan, described = entries[0].plan, [WebEntry.of(entry, name) for entry in entries]
    sources = joint_sources(entries, name, options) | weight_files(plan, name, as_array=False)
    module, _ = wasm.build(sources, [f"{entry.prefix}_run" for entry in described])
    tensors = [tensor for entry in described for tensor in (*entry.inputs, *entry.outputs)]
    context = {
        "entries": described,
        "ram": RamRegions(plan, options.separate_state),
        "alignment": plan.machine.target.alignment,
        "state_bytes": max((slot.offset + slot.type.nbytes for slot in plan.states), default=0),
        "arrays": {tensor.slot.type.dtype.value: tensor.stored_array for tensor in tensors},
    }
    package = {
        "name": name.lower(),
        "version": "0.0.0",
        "private": True,
        "type": "module",
        "main": f"{name}.js",
        "types": f"{name}.d.ts",
        "browser": {"node:fs/promises": False},
    }
    return {
        f"{name}.wasm": module.read_bytes(),
        f"{name}.js": render("web/model.js", name, **context),
        f"{name}.d.ts": render("web/model.d.ts", name, **context),
        "package.json": f"{json.dumps(package, indent=2)}\n".encode(),
    }


def readme_section(
    entries: Sequence[EntryPlan], name: str, sources: Iterable[str], footprint: Footprint
) -> str:
    """Returns the part of the README that shows the JavaScript, and how to build the module."""
    inputs = [file for file in sources if file.endswith((".c", ".S")) and file != f"{name}_pool.c"]
    link = [*wasm.LINK_FLAGS, wasm.stack_flag(footprint.stack_bytes), "-o", f"{name}.wasm"]
    command = [*wasm.COMPILER, "-O2", *inputs, *link]
    described = [WebEntry.of(entry, name) for entry in entries]
    return render("web/README.md", name, entries=described, command=command).decode()


def _numbered(kind: str, slots: Sequence[Slot]) -> Sequence[Port]:
    return [Port(f"{kind}_{i}", slot.type.dtype, slot.type.shape) for i, slot in enumerate(slots)]


def _keys(ports: Iterable[Port]) -> list[str]:
    """Returns distinct names. `output.logits` gives `logits`, and `output.0` gives `output_0`."""
    keys: list[str] = []
    for port in ports:
        key = re.sub(r"^output\.(\d?)", lambda m: m[1] and f"output_{m[1]}", port.name)
        while key in keys:
            key += "_"
        keys.append(key)
    return keys
