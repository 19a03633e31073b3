"""Reads recordings, scales their samples to -1..1, and cuts them into a model's windows."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from tinsmith.data.series import row_shape, windows
from tinsmith.errors import InputError, require_extra
from tinsmith.ir import Array, DType
from tinsmith.ir.structure import Port

MOST_SAMPLES = 1 << 28

_SHORT_DATA = re.compile(r"^data *: (\d+) \(should be (\d+)\)", re.MULTILINE)
_UNKNOWN_LENGTH = 0x7FFF0000
"""A recorder that writes to a pipe cannot know the length, and states one at least this large."""


def read(path: Path, ports: Sequence[Port]) -> Array:
    """Returns rows of the one input, the last filled with silence, or else `[channels, samples]`.

    An int16 input takes the 16-bit samples themselves.
    """
    if len(ports) > 1:
        raise InputError(f"{path} is a recording, which can feed only a model with one input")
    with _opened(path) as recording:
        dtype = "int16" if ports and ports[0].dtype is DType.INT16 else "float32"
        steps: Array = recording.read(dtype=dtype, always_2d=True)
    if not ports:
        return np.ascontiguousarray(steps.T)
    shape, channels = row_shape(ports[0]), steps.shape[1]
    if channels not in shape and (steps == steps[:, :1]).all():
        steps, channels = steps[:, :1], 1
    length = max(math.prod(shape) // channels, 1)
    padded = np.pad(steps, ((0, -len(steps) % length), (0, 0)))
    if (channels > 1 and channels not in shape) or (rows := windows(padded, ports[0])) is None:
        raise InputError(
            f"{path} has {channels} different channels, and the input {ports[0].name} of shape"
            f" {ports[0].shape} has no axis for them.\n  Save one channel, or their mix."
        )
    return rows


def require_one_rate(paths: Sequence[Path]) -> None:
    """Refuses recordings of several sample rates, since a model was trained for only one."""
    examples = {}
    for path in paths:
        with _opened(path) as recording:
            examples[recording.samplerate] = path
    if len(examples) > 1:
        found = " and ".join(f"{path} has {rate:,}" for rate, path in list(examples.items())[:2])
        raise InputError(f"{found} samples a second.\n  Resample them to the model's rate.")


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    require_extra("soundfile", "audio", "Reading recordings", InputError)
    import soundfile

    try:
        with path.open("rb") as file, soundfile.SoundFile(file) as recording:
            short = _SHORT_DATA.search(recording.extra_info)
            if short and int(short[2]) < int(short[1]) < _UNKNOWN_LENGTH:
                raise InputError(
                    f"{path} is cut off: it has {short[2]} of {short[1]} bytes of sound"
                )
            count = recording.frames * recording.channels
            if not 0 < count <= MOST_SAMPLES:
                raise InputError(
                    f"{path} has {count:,} samples, and a recording has from 1 to {MOST_SAMPLES:,}"
                )
            yield recording
    except soundfile.LibsndfileError as error:
        raise InputError(f"cannot read the recording {path}: {error.error_string}") from None
