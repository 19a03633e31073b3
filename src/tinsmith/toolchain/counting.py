"""Counts instructions in QEMU's user mode, with a plugin that is built on first use."""

import re
import struct
import sys
from pathlib import Path

from tinsmith.toolchain import cache, firmware, process, tools
from tinsmith.toolchain.sources import write_files

DESCRIPTOR_FLAG = "-DCOUNT_DESCRIPTOR=0x7135"
"""Names the file descriptor, never open, by which the guest asks the plugin for a reading."""

_PLUGIN = "count.so"


def plugin_arguments(qemu: str) -> list[str]:
    """Returns the arguments that load the plugin, or none if this machine cannot build it."""
    if sys.platform != "linux" or not tools.native_compiler_tool().is_present:
        return []
    compiler, files = tools.native_compiler(), firmware.board_files("count_plugin.c")
    # The functions that the plugin calls are the same in both versions. QEMU 9 refuses the first.
    release = re.search(r"version (\d+)", tools.version((qemu,)))
    version = 1 if release and int(release[1]) < 9 else 2
    flags = ["-O2", "-shared", "-fPIC", DESCRIPTOR_FLAG, f"-DINTERFACE_VERSION={version}"]

    def fill(product: Path) -> None:
        write_files(files, product)
        process.run([*compiler, *flags, *files, "-o", _PLUGIN], folder=product)

    key = ["qemu plugin", tools.version(compiler), *flags, *cache.key_of(files)]
    return ["-plugin", "file=" + str(cache.entry(key, fill) / _PLUGIN).replace(",", ",,")]


def readings(folder: Path) -> list[int] | None:
    """Returns the counts that a run left in its folder, or None if the plugin did not load."""
    path = folder / "counts"
    return [n for (n,) in struct.iter_unpack("=Q", path.read_bytes())] if path.exists() else None
