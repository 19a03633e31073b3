"""Tells what a model file is from its content, without loading it."""

import zipfile
import zlib
from collections.abc import Mapping
from enum import Enum
from pathlib import Path

from tinsmith.errors import InputError

TIN_MANIFEST = "model.json"

_EXPORT = 'torch.export.save(torch.export.export(model.eval(), example_inputs), "model.pt2")'
_FROM_SOURCE = f"Export the PyTorch module that it came from:\n    {_EXPORT}"


class Format(Enum):
    TIN = "a compiled .tin"
    EXPORT = "a torch.export archive (.pt2)"
    STATE_DICT = "a state_dict, with weights but no model"
    PICKLE = "a torch.save file, such as a state_dict or a checkpoint"
    SAFETENSORS = "a safetensors file: a state_dict, with weights but no model"
    TORCHSCRIPT = "a TorchScript model"
    ONNX = "an ONNX model"
    TFLITE = "a TFLite model"
    EXECUTORCH = "an ExecuTorch program"
    HDF5 = "an HDF5 file, such as a Keras model"
    WEB_PAGE = "a web page"
    ARRAYS = "NumPy data"
    GIT_LFS = "a Git LFS pointer"
    EMPTY = "empty"
    CUT_OFF = "cut off or damaged: it starts as a zip archive, and does not end as one"
    UNKNOWN = "of no known format"


_WITH_WEIGHTS = f"Build the module, load these weights into it, and export it:\n    {_EXPORT}"
_ADVICE = {
    Format.TIN: "Give it to run, inspect, profile or export, or to tinsmith.load.",
    Format.EXPORT: "Compile it first: tinsmith compile MODEL.pt2 -o MODEL.tin",
    Format.STATE_DICT: _WITH_WEIGHTS,
    Format.PICKLE: _WITH_WEIGHTS,
    Format.SAFETENSORS: _WITH_WEIGHTS,
    Format.TORCHSCRIPT: _FROM_SOURCE,
    Format.ONNX: "Compile its file: tinsmith compile MODEL.onnx -o MODEL.tin",
    Format.TFLITE: "Compile it first: tinsmith compile MODEL.tflite -o MODEL.tin",
    Format.EXECUTORCH: _FROM_SOURCE,
    Format.WEB_PAGE: "Download the raw file, not the page that shows it.",
    Format.GIT_LFS: "Fetch the real file: git lfs pull",
    Format.EMPTY: "Copy or download it again.",
    Format.CUT_OFF: "Copy or download it again.",
}


def require(path: Path, *expected: Format) -> Format:
    """Returns the file's format, or raises an `InputError` that says what it is and what to do."""
    found = recognise(path)
    if found not in expected:
        raise refusal(str(path), found, " or ".join(format_.value for format_ in expected))
    return found


def require_intact(path: Path) -> None:
    """PyTorch reads its archives without their checksums, so it would load damaged weights."""
    if not zipfile.is_zipfile(path):
        return
    try:
        with zipfile.ZipFile(path) as archive:
            for member in archive.infolist():
                if member.CRC:  # PyTorch can be told to write none.
                    with archive.open(member) as content:
                        while content.read(1 << 20):
                            pass
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError) as error:
        raise InputError(f"{path} is damaged: {error}.\n  {_ADVICE[Format.CUT_OFF]}") from None


def refusal(subject: str, found: Format, expected: str) -> InputError:
    advice = f"\n  {_ADVICE[found]}" if found in _ADVICE else ""
    return InputError(f"{subject} is {found.value}. Expected {expected}.{advice}")


def recognise_object(model: object) -> Format | None:
    """What a user has loaded and taken for a model, if it is one of the usual mistakes."""
    packages = {kind.__module__ for kind in type(model).__mro__}
    marks = {
        Format.STATE_DICT: isinstance(model, Mapping),
        Format.TORCHSCRIPT: any(package.startswith("torch.jit") for package in packages),
        Format.ONNX: any(package.startswith("onnx") for package in packages),
    }
    return next((found for found, matches in marks.items() if matches), None)


def recognise(path: Path) -> Format:
    try:
        if path.exists() and not (path.is_file() or path.is_dir()):
            raise InputError(f"cannot read {path}: it is a pipe or a device, and not a file")
        with path.open("rb") as file:
            head = file.read(64)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if head.startswith(b"PK"):
        return _recognise_zip(path)
    marks = {
        Format.EMPTY: not head,
        Format.TFLITE: head[4:8] == b"TFL3",
        Format.EXECUTORCH: head[4:6] == b"ET" and head[6:8].isdigit(),
        Format.ARRAYS: head.startswith(b"\x93NUMPY"),
        Format.HDF5: head.startswith(b"\x89HDF"),
        Format.WEB_PAGE: head.lstrip().lower().startswith((b"<!doctype html", b"<html")),
        Format.GIT_LFS: head.startswith(b"version https://git-lfs"),
        Format.SAFETENSORS: head[5:9] == b"\0\0\0{",
        Format.PICKLE: head[:2] in (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"),
        # A protobuf whose first field is the IR version, followed by a later field of ModelProto.
        Format.ONNX: head[:1] == b"\x08" and head[2:3] != b"" and head[2] in b'\x12\x1a"(2:B',
    }
    return next((found for found, matches in marks.items() if matches), Format.UNKNOWN)


def _recognise_zip(path: Path) -> Format:
    try:
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
            # A cut-off archive may end in a zip that it holds, which would be read instead.
            if min(member.header_offset for member in archive.infolist()) != 0:
                return Format.CUT_OFF
    except (zipfile.BadZipFile, NotImplementedError, OSError, ValueError):
        return Format.CUT_OFF
    leaves = {name.rpartition("/")[2] for name in names}
    marks = {
        Format.TIN: TIN_MANIFEST in names,
        Format.EXPORT: bool(leaves & {"archive_format", "serialized_exported_program.json"}),
        Format.TORCHSCRIPT: "constants.pkl" in leaves,
        Format.PICKLE: "data.pkl" in leaves,
        Format.ARRAYS: any(name.endswith(".npy") for name in names),
    }
    return next((found for found, matches in marks.items() if matches), Format.UNKNOWN)
