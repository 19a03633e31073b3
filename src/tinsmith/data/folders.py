"""Folders of data files and of images."""

import importlib.util
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from tinsmith.errors import InputError
from tinsmith.files import PathLike
from tinsmith.ir import Array
from tinsmith.ir.structure import Port

if TYPE_CHECKING:
    from PIL.Image import Image

_DATA_SUFFIXES = {".npy", ".npz", ".safetensors", ".pt", ".pth"}
_IMAGE_SUFFIXES = {
    *(".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif"),
    *(".tif", ".tiff", ".webp", ".avif", ".ppm", ".pgm"),
}


@dataclass(frozen=True)
class ImageFolder:
    """Images, as data for a model with one input of `[batch, 1 or 3, height, width]`.

    Each is turned upright, scaled to cover `size` (its shorter side, or height and width; by
    default the input's) and cropped at the centre. A pixel becomes `(value / 255 - mean) / std`.
    """

    path: PathLike
    mean: float | Sequence[float]
    std: float | Sequence[float]
    size: int | tuple[int, int] | None = None

    def items(self, ports: Sequence[Port]) -> Iterator[tuple[str, Array]]:
        if len(ports) != 1 or len(ports[0].shape) != 4 or ports[0].shape[1] not in (1, 3):
            raise InputError(
                "Images need a model with one input of [batch, 1 or 3, height, width], but this"
                f" one takes {', '.join(str(port.shape) for port in ports)}."
            )
        _, channels, height, width = ports[0].shape
        mean, std = (
            _per_channel("mean", self.mean, channels),
            _per_channel("std", self.std, channels),
        )
        if (std <= 0).any() or max(mean.max(), std.max()) > 2:
            raise InputError(
                "The mean and the deviation are for pixels from 0 to 1, and the deviation is above"
                " 0.\n  Divide figures for 0 to 255 by 255."
            )
        paths = _files_under(Path(self.path), _IMAGE_SUFFIXES)
        if not paths:
            raise InputError(f"{self.path} holds no images")
        for path in paths:
            pixels = self._cropped(_open(path, channels), height, width)
            yield str(path), (pixels.transpose(2, 0, 1) - mean) / std

    def _cropped(self, image: "Image", height: int, width: int) -> Array:
        from PIL.Image import Resampling

        size = (height, width) if self.size is None else self.size
        rows, columns = (size, size) if isinstance(size, int) else size
        if rows < height or columns < width:
            raise InputError(f"the image size {size} is below the input's {height} x {width}")
        zoom = max(rows / image.height, columns / image.width)
        scaled = max(columns, int(image.width * zoom)), max(rows, int(image.height * zoom))
        left, top = round((scaled[0] - width) / 2), round((scaled[1] - height) / 2)
        image = image.resize(scaled, Resampling.BILINEAR).crop(
            (left, top, left + width, top + height)
        )
        return np.asarray(image, np.float32).reshape(height, width, -1) / np.float32(255)


def data_files(path: Path) -> list[Path]:
    """The file itself, or the data files of a folder."""
    found = _files_under(path, _DATA_SUFFIXES) if path.is_dir() else [path]
    images = _files_under(path, _IMAGE_SUFFIXES)
    if not found and not images:
        raise InputError(f"{path} holds no data files and no images")
    # Whichever kind is rarer is the stray one, such as a file of labels among pictures.
    if len(images) > len(found) or images == found:
        raise InputError(
            f"{path}: images need the mean and deviation that the model was trained with.\n"
            "  Give --mean and --std or, in Python, tinsmith.ImageFolder(path, mean, std)."
        )
    return found


def _files_under(root: Path, suffixes: Collection[str]) -> list[Path]:
    """In natural order, so 2 comes before 10, and without hidden files and archivers' litter."""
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


def _per_channel(name: str, given: float | Sequence[float], channels: int) -> Array:
    try:
        values = np.asarray(given, np.float32).reshape(-1, 1, 1)
    except (TypeError, ValueError):
        values = np.empty(0, np.float32)
    if len(values) not in (1, channels) or not np.isfinite(values).all():
        raise InputError(f"{name} is one number, or one for each of {channels} channels: {given}")
    return values


def _open(path: Path, channels: int) -> "Image":
    """Upright, with 8 bits a channel and no alpha."""
    if importlib.util.find_spec("PIL") is None:
        raise InputError(
            "Reading images needs Pillow.\n  Install it with: pip install 'tinsmith[images]'"
        )
    from PIL import Image, ImageOps

    try:
        with Image.open(path) as stored:
            image = ImageOps.exif_transpose(stored)
        if image.mode == "F":
            raise InputError(f"{path} holds floats of no known range.\n  Give them as a .npy file.")
        if image.mode.startswith("I"):
            image = Image.fromarray(np.rint(np.asarray(image) / 257).clip(0, 255).astype(np.uint8))
        return image.convert("RGBA").convert("L" if channels == 1 else "RGB")
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"cannot read the image {path}: {error}") from None
