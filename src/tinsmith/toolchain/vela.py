"""Compiles a `.tosa` file for an Ethos-U with Arm's Vela."""

import configparser
import csv
import importlib.metadata
import re
import signal
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tinsmith.errors import InputError, ToolchainError
from tinsmith.targets.arm import EthosTarget
from tinsmith.toolchain import cache, process, tools

SETTINGS = ("system_config", "memory_mode", "config_file")

_DISTRIBUTION = "ethos-u-vela"
_ARMS_FILE = "ethosu/config_files/Arm/vela.ini"


class VelaError(ToolchainError):
    """Vela stopped, for the model or for the settings. The message is its cause, on one line."""


@dataclass(frozen=True)
class VelaSystem:
    """An NPU with its memories, as two sections of a Vela configuration describe them."""

    target: EthosTarget
    configuration: str
    system_config: str
    memory_mode: str

    @property
    def ports(self) -> tuple[int, ...]:
        """Which of the NPU's two ports reaches the weights, the arena and the fast scratch."""
        sections = configparser.ConfigParser()
        sections.read_string(self.configuration)
        areas: dict[str, str] = {}
        name = f"Memory_Mode.{self.memory_mode}"
        while name in sections:
            areas = {**sections[name], **areas}
            name = sections[name].get("inherit", "")
        keys = ("const_mem_area", "arena_mem_area", "cache_mem_area")
        return tuple(int(areas.get(key, "").lower() == "axi1") for key in keys)


@dataclass(frozen=True)
class NpuAddress:
    """Where a tensor lies: in which of the NPU's memory regions, and how far into it."""

    region: int
    offset: int


@dataclass(frozen=True)
class VelaOutput:
    """All that Vela makes of one model."""

    command_stream: bytes
    weights: bytes
    scratch_bytes: int
    fast_scratch_bytes: int
    inputs: tuple[NpuAddress, ...]
    outputs: tuple[NpuAddress, ...]
    estimated_cycles: int
    peak_tensor: str
    """The name of the tensor that is being made when the most SRAM is in use."""


def tools_needed() -> tuple[tools.Tool, ...]:
    return (tools.python_package("ethosu", "arm"),)


def system(target: EthosTarget, settings: Mapping[str, str]) -> VelaSystem:
    """Returns the system that the settings name. Raises `InputError` for one that is unknown."""
    tools.require(tools_needed(), f"Compiling for {target.name}")
    arms_file = importlib.metadata.distribution(_DISTRIBUTION).locate_file(_ARMS_FILE)
    path = Path(settings.get("config_file") or str(arms_file))
    sections = configparser.ConfigParser()
    try:
        text = path.read_text("utf-8")
        sections.read_string(text)
    except (OSError, UnicodeError, configparser.Error) as error:
        cause = error.strerror if isinstance(error, OSError) else str(error).splitlines()[0]
        raise InputError(f"{path} cannot be read as a Vela configuration: {cause}") from None

    def chosen(setting: str, default: str) -> str:
        name, prefix = settings.get(setting, default), f"{setting.title()}."
        known = [section.removeprefix(prefix) for section in sections if section.startswith(prefix)]
        if name not in known:
            raise InputError(
                f"{path.name} has no {setting} {name!r}.\n  It has: {', '.join(known) or 'none'}."
            )
        return name

    names = chosen("system_config", target.system_config), chosen("memory_mode", "Shared_Sram")
    return VelaSystem(target, text, *names)


def compile_tosa(
    flatbuffer: bytes, system: VelaSystem, sram_bytes: int | None = None
) -> VelaOutput:
    """Returns the fastest schedule that Vela finds in `sram_bytes`, which it may exceed.

    0 asks for the smallest schedule. With None, the limit is that of the memory mode.
    """
    options = [
        *("--accelerator-config", system.target.name),
        *("--system-config", system.system_config),
        *("--memory-mode", system.memory_mode),
    ]
    if sram_bytes is not None:
        options += ["--arena-cache-size", str(sram_bytes)] if sram_bytes else ["--optimise", "Size"]

    def build(folder: Path) -> None:
        (folder / "model.tosa").write_bytes(flatbuffer)
        (folder / "vela.ini").write_text(system.configuration, "utf-8")
        _run(folder, options)
        (folder / "model.tosa").unlink()

    version = importlib.metadata.version(_DISTRIBUTION)
    return _read(cache.entry(["vela", version, flatbuffer, system.configuration, *options], build))


def _run(folder: Path, options: list[str]) -> None:
    command = [sys.executable, "-m", "ethosu.vela", "model.tosa", "--config", "./vela.ini"]
    command += ["--output-format", "raw", "--output-dir", ".", "--verbose-performance", *options]
    completed = process.run(command, seconds=1800, folder=folder, label="Vela", check=False)
    if completed.status == 0:
        return
    if completed.status < 0:
        raise VelaError(f"it crashed ({signal.strsignal(-completed.status)})")
    # The last line of a traceback is all that says something about the model or the settings.
    lines = (completed.stderr.strip() or completed.stdout.strip()).splitlines() or ["no message"]
    raise VelaError(re.sub(r"^[\w.]*Error: ", "", lines[-1]).strip(" .'\"")[:300])


def _read(folder: Path) -> VelaOutput:
    (summary,) = _rows(folder, "*_summary_*.csv")
    # Layers that Vela runs in stripes share one figure. The slowest stands for them.
    layers = _rows(folder, "*_per-layer.csv")
    peak = max(layers, key=lambda row: (int(row["Staging Usage"]), int(row["Op Cycles"])))
    with np.load(folder / "model_vela.npz") as raw:
        inputs, outputs = (
            tuple(map(NpuAddress, raw[f"{side}_region"].tolist(), raw[f"{side}_offset"].tolist()))
            for side in ("input", "output")
        )
        return VelaOutput(
            _blob(raw["cmd_data"]),
            _blob(raw["weight_data"]),
            int(raw["scratch_size"]),
            int(raw["scratch_fast_size"]),
            inputs,
            outputs,
            round(float(summary["cycles_total"])),
            peak["Name"],
        )


def _blob(string: np.ndarray[tuple[()], np.dtype[np.bytes_]]) -> bytes:
    """Returns all of a byte string, whose trailing zeros NumPy hides. One byte means none."""
    return string.tobytes() if string.nbytes > 1 else b""


def _rows(folder: Path, pattern: str) -> list[dict[str, str]]:
    (path,) = folder.glob(pattern)
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))
