"""Runs Qualcomm's HTP compiler and simulator, which come with the onnxruntime-qnn package.

QNN keeps the first SoC that a process names, so every call has a fresh child process.
"""

import os
import platform
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from tinsmith.errors import ToolchainError
from tinsmith.targets.qnn import QnnTarget
from tinsmith.toolchain import cache, tools, worker

_PACKAGES = ("onnx", "onnxruntime", "onnxruntime_qnn")
_ENVIRONMENT = {"ORT_DISABLE_TELEMETRY": "1"}
_SECONDS = 3600
_QUOTED_LINES = 5

WRAPPER = "context.onnx"
BINARY = "context_qnn.bin"
_REFUSAL = "refusal.txt"

_SESSION_SETTINGS = {
    "session.disable_cpu_ep_fallback": "1",
    # It would replace the scales on both sides of a rescale by a compromise.
    "session.disable_double_qdq_remover": "1",
}
_COMPILER_SETTINGS = {"ep.context_enable": "1", "ep.context_embed_mode": "0"}
_REFUSALS = {
    r"(?:Unsupported nodes in QNN EP: .*? type: |failed for node .* of type `)(\w+)": (
        r"QNN refuses this \1"
    ),
    r"Failed to (compose|finalize) Q": r"QNN's compiler fails to \1 it",
    r"assigned to the default CPU EP": "QNN refuses it, and does not say why",
}


@dataclass(frozen=True)
class QnnContext:
    """A context binary, and the ONNX model of one node that loads it from the file `BINARY`."""

    wrapper: bytes
    binary: bytes


def tools_needed() -> tuple[tools.Tool, ...]:
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        remedy = "# Qualcomm's simulator runs nowhere else, so compile on such a machine."
        return (tools.Tool("x86-64 Linux", False, remedy),)
    return tuple(tools.python_package(package, "qnn") for package in _PACKAGES)


def compile_context(model: bytes, target: QnnTarget) -> QnnContext | str:
    """Compiles an ONNX model for the NPU alone, or gives QNN's reason for refusing it."""

    def build(folder: Path) -> None:
        task = partial(_compile, model, target.soc, folder)
        worker.call(task, label="QNN's compiler", seconds=_SECONDS, environment=_ENVIRONMENT)

    folder = cache.entry([*map(version, _PACKAGES), target.soc, model], build)
    if (folder / _REFUSAL).exists():
        return (folder / _REFUSAL).read_text()
    return QnnContext((folder / WRAPPER).read_bytes(), (folder / BINARY).read_bytes())


def simulate(
    context: QnnContext, target: QnnTarget, inputs: Sequence[NDArray[Any]]
) -> list[NDArray[Any]]:
    """Runs the context binary, as a device would load it."""
    task = partial(_simulate, context, target.soc, inputs)
    return worker.call(task, label="QNN's simulator", seconds=_SECONDS, environment=_ENVIRONMENT)


def _session(model: bytes | str, soc: str, settings: dict[str, str]) -> Any:
    import onnxruntime
    import onnxruntime_qnn as package

    onnxruntime.disable_telemetry_events()
    provider = package.get_ep_name()
    onnxruntime.register_execution_provider_library(provider, package.get_library_path())
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    for key, setting in (_SESSION_SETTINGS | settings).items():
        options.add_session_config_entry(key, setting)
    options.add_provider_for_devices(
        [device for device in onnxruntime.get_ep_devices() if device.ep_name == provider],
        {
            "backend_path": package.get_qnn_htp_path(),
            "soc_model": soc,
            "offload_graph_io_quantization": "0",
        },
    )
    return onnxruntime.InferenceSession(model, options, enable_fallback=False)


def _compile(model: bytes, soc: str, folder: Path) -> None:
    """Writes the context, or a refusal. Only the log tells that from a broken installation."""
    _limit_memory()
    log = Path("log.txt")
    with log.open("wb") as stream:
        os.dup2(stream.fileno(), sys.stderr.fileno())
    try:
        _session(model, soc, _COMPILER_SETTINGS | {"ep.context_file_path": str(folder / WRAPPER)})
    except Exception as error:
        (folder / _REFUSAL).write_text(_reason(f"{log.read_text(errors='replace')}\n{error}"))
    if "Unrecognized soc_model" in log.read_text(errors="replace"):
        raise ToolchainError(f"This onnxruntime-qnn does not know the {soc}.\n  Upgrade it.")


def _limit_memory() -> None:
    """Limits this process's memory, since on some graphs QNN's compiler allocates without end."""
    assert sys.platform == "linux"
    import resource

    most = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") * 3 // 4
    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    if soft == resource.RLIM_INFINITY or soft > most:
        resource.setrlimit(resource.RLIMIT_DATA, (most, hard))


def _reason(log: str) -> str:
    for pattern, reason in _REFUSALS.items():
        if (found := re.search(pattern, log)) and "SetupBackend failed" not in log:
            return found.expand(reason)
    lines = re.sub(r"\x1b\[[\d;]*m", "", log).splitlines()
    quoted = [f"  {line[-300:]}" for line in lines if line][-_QUOTED_LINES:]
    raise ToolchainError("\n".join(["QNN's compiler failed.", *quoted]))


def _simulate(context: QnnContext, soc: str, inputs: Sequence[NDArray[Any]]) -> list[NDArray[Any]]:
    Path(WRAPPER).write_bytes(context.wrapper)
    Path(BINARY).write_bytes(context.binary)
    session = _session(WRAPPER, soc, {})
    feed = {f"input_{index}": array for index, array in enumerate(inputs)}
    names = [f"output_{index}" for index in range(len(session.get_outputs()))]
    return list(session.run(names, feed))
