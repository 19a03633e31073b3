"""Reads a folder of images as samples, scaled and cropped to a model's input."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from tinsmith.data.folders import IMAGES, files_under
from tinsmith.errors import InputError, require_extra
from tinsmith.files import PathLike
from tinsmith.ir import Array, DType
from tinsmith.ir.structure import Port

if TYPE_CHECKING:
    from PIL.Image import Image

_BRIGHTEST_OF_14_BITS = 64
"""As a byte, the brightest pixel of a sensor of up to 14 bits whose values fill 16 unscaled."""


@dataclass(frozen=True)
class ImageFolder:
    """Images, as data for a model with one input that has 1 or 3 channels, first or last.

    Each is turned upright, scaled to cover `size` (its shorter side, or height and width; by
    default the input's) and cropped at the centre. For a float input, a pixel becomes
    `(value / 255 - mean) / std`. A uint8 input takes the bytes, and needs no `mean` or `std`. Nor
    does an int8 input, which takes each byte less 128.
    """

    path: PathLike
    mean: float | Sequence[float] | None = None
    std: float | Sequence[float] | None = None
    size: int | tuple[int, int] | None = None

    def items(self, ports: Sequence[Port]) -> Iterator[tuple[str, Array]]:
        """Yields each image's path, and its pixels as one row of the input."""
        is_channels_first, channels, height, width = _geometry(ports)
        mean, std = self._statistics(ports[0], channels)
        paths = files_under(Path(self.path), IMAGES)
        if not paths:
            raise InputError(f"{self.path} holds no images")
        for path in paths:
            pixels = self._cropped(_open(path, channels), height, width)
            if ports[0].dtype is DType.INT8:
                pixels = (pixels ^ 128).view(np.int8)
            elif ports[0].dtype is not DType.UINT8:
                pixels = (pixels / np.float32(255) - mean) / std
            yield str(path), pixels.transpose(2, 0, 1) if is_channels_first else pixels

    def _statistics(self, port: Port, channels: int) -> tuple[Array, Array]:
        takes_bytes = port.dtype in (DType.UINT8, DType.INT8)
        if not takes_bytes and (self.mean is None or self.std is None):
            raise InputError(
                f"{self.path}: images need the mean and deviation that the model was trained on.\n"
                "  Give --mean and --std or, in Python, tinsmith.ImageFolder(path, mean, std)."
            )
        mean = _per_channel("mean", 0 if self.mean is None else self.mean, channels)
        std = _per_channel("std", 1 if self.std is None else self.std, channels)
        if (std <= 0).any() or max(mean.max(), std.max()) > 2:
            raise InputError(
                "The mean and the deviation are for pixels from 0 to 1, and the deviation is above"
                " 0.\n  Divide figures for 0 to 255 by 255."
            )
        is_plain = not mean.any() and (np.allclose(std, 1) or np.allclose(std, 1 / 255))
        if takes_bytes and not is_plain:
            raise InputError(
                f"The input {port.name} takes bytes, which cannot be normalized.\n"
                "  Leave out the mean and the deviation."
            )
        return mean, std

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
        return np.array(image).reshape(height, width, -1)


def _geometry(ports: Sequence[Port]) -> tuple[bool, int, int, int]:
    """Returns whether the input's channels come first, and its channels, height and width."""
    if len(ports) == 1 and len(ports[0].shape) in (3, 4):
        first, middle, last = ports[0].shape[-3:]
        if first in (1, 3):
            return True, first, middle, last
        if last in (1, 3):
            return False, last, first, middle
    raise InputError(
        "Images need a model with one input of [batch, 1 or 3, height, width] or [batch, height,"
        f" width, 1 or 3], but this one takes {', '.join(str(port.shape) for port in ports)}."
    )


def _per_channel(name: str, given: float | Sequence[float], channels: int) -> Array:
    try:
        values = np.asarray(given, np.float32).reshape(-1)
    except (TypeError, ValueError):
        values = np.empty(0, np.float32)
    if len(values) not in (1, channels) or not np.isfinite(values).all():
        raise InputError(f"{name} is one number, or one for each of {channels} channels: {given}")
    return values


def _open(path: Path, channels: int) -> "Image":
    """Returns the image upright, with 8 bits a channel and no alpha."""
    require_extra("PIL", "images", "Reading images", InputError)
    from PIL import Image, ImageOps

    try:
        with Image.open(path) as stored:
            # Pillow narrows colour to 8 bits as it loads, so only the decoder's mode shows 16.
            has_16_bits = stored.mode.startswith("I") or ";16" in str(stored.tile)
            image = ImageOps.exif_transpose(stored)
        if image.mode == "F":
            raise InputError(f"{path} holds floats of no known range.\n  Give them as a .npy file.")
        if image.mode.startswith("I"):
            image = Image.fromarray(np.rint(np.asarray(image) / 257).clip(0, 255).astype(np.uint8))
        image = image.convert("RGBA").convert("L" if channels == 1 else "RGB")
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"cannot read the image {path}: {error}") from None
    if has_16_bits and np.asarray(image).max() <= _BRIGHTEST_OF_14_BITS:
        warnings.warn(
            f"16-bit images in {path.parent} use at most a quarter of their range, and read as"
            " nearly black.\n  If they hold 10, 12 or 14 bits, scale them to 16, or give a .npy.",
            stacklevel=2,
        )
    return image
