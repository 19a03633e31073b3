"""Writes a schedule as tile C++: its kernels, a function that runs them in turn, and a driver."""

from collections.abc import Sequence

from tinsmith.backends.pto.dialect import TileDialect, driver
from tinsmith.backends.pto.instructions import ELEMENTS
from tinsmith.backends.pto.schedule import ALIGNMENT, LaunchSchedule
from tinsmith.ir import Value
from tinsmith.kernels.code import Code
from tinsmith.tile.source import commented


def export(name: str, schedule: LaunchSchedule, dialect: TileDialect) -> dict[str, bytes]:
    used = {dialect.function_key(step.launch): step.launch for step in schedule.steps}
    names = {key: f"{name}_{used[key].program.name}_{index}" for index, key in enumerate(used)}
    run, memory = Code(), dialect.GLOBAL
    for step in schedule.steps:
        launch = step.launch
        tensors = zip((*step.inputs, *step.outputs), (*launch.inputs, *launch.outputs), strict=True)
        pointers = [f"({memory}{ELEMENTS[t.dtype]} *)({_address(schedule, v)})" for v, t in tensors]
        run.line(f"// {commented(f'{step.node.op.name} in {step.node.origin}')}")
        run.line(dialect.call(names[dialect.function_key(launch)], launch, pointers))
    run.line("return true;")
    definitions = [
        _constants(name, schedule),
        *(dialect.function(names[key], launch) for key, launch in used.items()),
        f"// Both pointers are aligned to {ALIGNMENT} bytes. A run may overwrite its inputs.\n"
        f"{dialect.INLINE} bool {name}_run({memory}uint8_t *arena, {memory}uint8_t *weights) {{\n"
        f"{run.text}\n}}",
    ]
    files = dialect.files(name, name, definitions, _driver(name, schedule))
    return files | {f"{name}_weights.bin": _weights(schedule)}


def _address(schedule: LaunchSchedule, value: Value) -> str:
    if value in schedule.weights:
        return f"weights + {schedule.weights[value]}"
    return f"arena + {schedule.arena[value]}"


def _constants(name: str, schedule: LaunchSchedule) -> str:
    lines = [
        f"constexpr size_t {name}_arena_bytes = {schedule.placement.size};",
        f"constexpr size_t {name}_weight_bytes = {schedule.weight_bytes};",
    ]
    for kind, values in ("input", schedule.inputs), ("output", schedule.outputs):
        for index, value in enumerate(values):
            lines.append(
                f"constexpr size_t {name}_{kind}_{index}_offset = {schedule.arena[value]};"
                f"  // in the arena: {value.type.size} of {value.dtype.value}"
            )
    return "\n".join(lines)


def _weights(schedule: LaunchSchedule) -> bytes:
    blob = bytearray(schedule.weight_bytes)
    for value, offset in schedule.weights.items():
        assert value.data is not None
        blob[offset : offset + value.type.nbytes] = value.data.tobytes()
    return bytes(blob)


def _driver(name: str, schedule: LaunchSchedule) -> str:
    def pieces(kind: str, values: Sequence[Value]) -> str:
        parts = (
            f"arena.piece({name}_{kind}_{index}_offset, {value.type.nbytes})"
            for index, value in enumerate(values)
        )
        return f"{{{', '.join(parts)}}}"

    code = Code()
    code.line(f"Buffer arena({name}_arena_bytes), weights({name}_weight_bytes);")
    code.line(f'read_file(folder + "/{name}_weights.bin", {{weights}});')
    code.line(f'read_file(folder + "/input.bin", {pieces("input", schedule.inputs)});')
    code.line(
        f'if (!{name}_run(arena.as<uint8_t>(), weights.as<uint8_t>())) fail("a tile overflows");'
    )
    code.line(f'write_file(folder + "/output.bin", {pieces("output", schedule.outputs)});')
    return driver(name, f"Reads {name}_weights.bin and input.bin, and writes output.bin.", code)
