"""Packs a model as a Python wheel, for machines that have NumPy and nothing else.

The wheel holds the prebuilt libraries, `standalone.py` as its `__init__.py`, and a copy of each
module that this imports. So a call behaves exactly as a `Program`'s does.
"""

import base64
import hashlib
import io
import keyword
import platform
import re
import sys
import zipfile
from collections.abc import Mapping, Sequence
from importlib import resources

from tinsmith.backends.c.executable import CExecutable
from tinsmith.backends.c.native import build_shared
from tinsmith.errors import InputError, UnsupportedError
from tinsmith.program import prebuilt
from tinsmith.program.entry_points import EntryPoint
from tinsmith.targets import host
from tinsmith.targets.cpu import CpuTarget

_OWN_IMPORT = re.compile(r"^(\s*from )tinsmith\.([\w.]+)(?= import )", re.MULTILINE)


def wheel_files(entries: Sequence[EntryPoint], name: str) -> dict[str, bytes]:
    """Returns one wheel by its file name. Python imports it as `name`."""
    _check_module_name(name)
    plans = [e.executable.plan for e in entries if isinstance(e.executable, CExecutable)]
    if not plans or plans[0].machine.target.is_microcontroller:
        raise UnsupportedError(
            f"A wheel needs a CPU that runs Python, and not {entries[0].model.recipe.target}.\n"
            "  Export for host, portable, x86-avx2, x86-avx512 or aarch64."
        )
    built = [
        prebuilt.PrebuiltEntry(entry.name, entry.signature, build_shared(plan)[0])
        for entry, plan in zip(entries, plans, strict=True)
    ]
    folder = prebuilt.folder_contents(built, plans[0].weights.to_bytes())
    package = {f"{name}/{file}": content for file, content in _runtime(name).items()}
    package |= {f"{name}/prebuilt/{file}": content for file, content in folder.items()}
    return _zipped(name, package, _platform_tag(plans[0].machine.target))


def _check_module_name(name: str) -> None:
    if keyword.iskeyword(name) or name in {*sys.stdlib_module_names, "numpy", "tinsmith"}:
        raise InputError(f"Python already has a use for the name {name!r}: choose another")
    if name.endswith("_"):
        raise InputError(f"the name of a wheel cannot end in an underscore, as {name!r} does")


def _runtime(name: str) -> dict[str, bytes]:
    """Returns `standalone.py` and all that it imports from Tinsmith, moved into the package."""
    files: dict[str, bytes] = {}

    def add(module: str, destination: str) -> None:
        source = resources.files("tinsmith").joinpath(f"{module}.py").read_text("utf-8")
        files[destination] = _OWN_IMPORT.sub(rf"\1{name}._runtime.\2", source).encode()
        for _, dotted in _OWN_IMPORT.findall(source):
            path = dotted.replace(".", "/")
            if f"_runtime/{path}.py" not in files:
                add(path, f"_runtime/{path}.py")

    add("program/standalone", "__init__.py")
    folders = {file.rpartition("/")[0] for file in files} - {""}
    return files | {f"{folder}/__init__.py": b"" for folder in folders}


def _platform_tag(target: CpuTarget) -> str:
    if not host.can_build(target):
        return f"linux_{target.architecture.value}"
    if sys.platform == "darwin":
        return f"macosx_{platform.mac_ver()[0].partition('.')[0]}_0_{platform.machine()}"
    if sys.platform == "win32":
        return f"win_{platform.machine().lower()}"
    return f"linux_{platform.machine()}"


def _zipped(name: str, package: Mapping[str, bytes], platform_tag: str) -> dict[str, bytes]:
    """The version is a checksum, so that pip never takes a new model for the one that it has."""
    digests = {file: _digest(content) for file, content in package.items()}
    version = f"0+m{hashlib.sha256(repr(sorted(digests.items())).encode()).hexdigest()[:12]}"
    stem, tag = f"{re.sub('_+', '_', name).lower()}-{version}", f"py3-none-{platform_tag}"
    metadata = {
        f"{stem}.dist-info/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        "Summary: A model that Tinsmith compiled\nRequires-Python: >=3.11\nRequires-Dist: numpy\n",
        f"{stem}.dist-info/WHEEL": "Wheel-Version: 1.0\nGenerator: tinsmith\n"
        f"Root-Is-Purelib: false\nTag: {tag}\n",
    }
    files = {**package, **{file: text.encode() for file, text in metadata.items()}}
    record = f"{stem}.dist-info/RECORD"
    rows = [f"{file},sha256={_digest(content)},{len(content)}\n" for file, content in files.items()]
    files[record] = "".join([*sorted(rows), f"{record},,\n"]).encode()
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for file in sorted(files):
            member = zipfile.ZipInfo(file)
            member.external_attr = 0o100644 << 16
            archive.writestr(member, files[file])
    return {f"{stem}-{tag}.whl": buffer.getvalue()}


def _digest(content: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
