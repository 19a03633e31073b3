"""Finds the data files under a path, in order, and leaves out what merely lies beside them."""

import re
import warnings
from collections.abc import Collection
from pathlib import Path

from tinsmith.errors import InputError

ARRAYS = (".npy", ".npz", ".safetensors", ".pt", ".pth")
AUDIO = (".wav", ".wave", ".flac")
RAW = (".bin", ".raw")
TABLES = (".csv", ".tsv")
JSON = (".json", ".jsonl", ".ndjson")
IMAGES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif"),
    *(".tif", ".tiff", ".webp", ".avif", ".ppm", ".pgm"),
)

# A folder is read as the first of these kinds that it has. Text comes last, since it is often the
# labels or the description of the others.
_KINDS = (ARRAYS, AUDIO, RAW, TABLES + JSON)


def data_files(root: Path) -> list[Path]:
    """Returns the file itself or, for a folder, its files of one kind, which may be images."""
    images = files_under(root, IMAGES)
    if not root.is_dir():
        return [root]
    kinds = [paths for kind in _KINDS if (paths := files_under(root, kind))]
    if not kinds and not images:
        raise InputError(f"{root} holds no data files and no images")
    # Whichever is rarer is the stray one, such as a file of labels among pictures.
    if not kinds or len(images) > len(kinds[0]):
        return images
    if left_out := [path for paths in kinds[1:] for path in paths]:
        warnings.warn(
            f"Only files like {kinds[0][0].name} are read from {root}. That leaves out"
            f" {left_out[0].name}{f' and {len(left_out) - 1} more' if left_out[1:] else ''}.",
            stacklevel=2,
        )
    return kinds[0]


def is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGES


def files_under(root: Path, suffixes: Collection[str]) -> list[Path]:
    """Lists files in natural order, so 2 comes before 10. It skips hidden ones and `__MACOSX`."""
    if not root.exists():
        raise InputError(f"cannot read {root}: No such file or directory")
    paths = [
        path
        for path in (root.rglob("*") if root.is_dir() else [root])
        if path.suffix.lower() in suffixes
        and path.is_file()
        and not any(part.startswith((".", "__MACOSX")) for part in path.relative_to(root).parts)
    ]
    return sorted(paths, key=lambda path: re.sub(r"\d+", lambda n: n[0].zfill(20), str(path)))
