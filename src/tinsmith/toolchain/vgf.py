"""Converts a `.tosa` file to VGF, and runs that on Arm's emulation layer for Vulkan."""

import importlib.metadata
import importlib.util
import json
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tinsmith.toolchain import cache, process, tools

_LAYERS = ("VK_LAYER_ML_Graph_Emulation", "VK_LAYER_ML_Tensor_Emulation")


def converter_tools() -> tuple[tools.Tool, ...]:
    return (tools.python_package("model_converter", "vgf"),)


def runner_tools() -> tuple[tools.Tool, ...]:
    modules = ("vgf_lib", "scenario_runner", "emulation_layer")
    return tuple(tools.python_package(module, "vgf") for module in modules)


def convert(flatbuffer: bytes) -> bytes:
    tools.require(converter_tools(), "Compiling for vgf")

    def build(folder: Path) -> None:
        (folder / "model.tosa").write_bytes(flatbuffer)
        converter = _program("model_converter", "model-converter")
        command = [converter, "--input", "model.tosa", "--output", "model.vgf"]
        process.run(command, folder=folder, label="Arm's model converter")
        (folder / "model.tosa").unlink()

    version = importlib.metadata.version("ai-ml-sdk-model-converter")
    return (cache.entry(["vgf", version, flatbuffer], build) / "model.vgf").read_bytes()


def run(vgf: bytes, inputs: Sequence[NDArray[Any]]) -> list[NDArray[Any]]:
    """Returns the outputs, from the driver that Vulkan's loader finds."""
    tools.require(runner_tools(), "Running VGF")
    with tempfile.TemporaryDirectory(prefix="tinsmith-") as name:
        folder = Path(name)
        (folder / "model.vgf").write_bytes(vgf)
        scenario = _scenario(folder)
        tensors = [entry["tensor"] for entry in scenario["resources"] if "tensor" in entry]
        for tensor, array in zip((t for t in tensors if "src" in t), inputs, strict=True):
            tensor["src"] = f"{tensor['uid']}.npy"
            np.save(folder / tensor["src"], np.ascontiguousarray(array).reshape(tensor["dims"]))
        outputs = [tensor for tensor in tensors if "dst" in tensor]
        for tensor in outputs:
            tensor["dst"] = f"{tensor['uid']}.npy"
        (folder / "scenario.json").write_text(json.dumps(scenario))
        runner = _program("scenario_runner", "scenario-runner")
        process.run(
            [runner, "--scenario", folder / "scenario.json", "--output", folder],
            seconds=1800,
            folder=folder,
            environment=_layer_environment(),
            label="Arm's scenario runner",
        )
        return [np.load(folder / tensor["dst"]) for tensor in outputs]


def _scenario(folder: Path) -> Any:
    command = [_program("vgf_lib", "vgf_dump"), "-i", "model.vgf", "--scenario-template"]
    return json.loads(process.run(command, folder=folder).stdout)


def _layer_environment() -> dict[str, str]:
    deployed = _package("emulation_layer") / "deploy"

    def before(variable: str, *folders: Path) -> str:
        return os.pathsep.join(filter(None, [*map(str, folders), os.environ.get(variable)]))

    return {
        "LD_LIBRARY_PATH": before("LD_LIBRARY_PATH", deployed / "lib", deployed / "lib64"),
        "VK_LAYER_PATH": before("VK_LAYER_PATH", deployed / "share/vulkan/explicit_layer.d"),
        "VK_INSTANCE_LAYERS": os.pathsep.join(_LAYERS),
    }


def _package(module: str) -> Path:
    found = importlib.util.find_spec(module)
    assert found is not None and found.origin is not None
    return Path(found.origin).parent


def _program(module: str, name: str) -> str:
    """Returns the path of a package's own binary, since its launcher need not be on the PATH."""
    return str(_package(module) / "binaries/bin" / name)
