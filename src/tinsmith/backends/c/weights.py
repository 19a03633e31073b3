"""Packs every constant that a plan's kernels read into one blob of bytes: the weights."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from tinsmith.kernels.code import round_up
from tinsmith.kernels.view import Array, Storage


@dataclass(frozen=True)
class Weights:
    """Where each constant lies in the blob. `pieces` holds the distinct ones with their offsets."""

    offsets: Mapping[Storage, int]
    pieces: tuple[tuple[int, Array], ...]
    size: int

    def write_into(self, blob: Array) -> None:
        for offset, data in self.pieces:
            blob[offset : offset + data.nbytes].view(data.dtype)[:] = data.reshape(-1)

    def to_bytes(self) -> bytes:
        blob = np.zeros(self.size, np.uint8)
        self.write_into(blob)
        return blob.tobytes()


def pack(storages: Iterable[Storage], alignment: int) -> Weights:
    """Lays the constants out in the order given, and stores equal ones once."""
    offsets: dict[Storage, int] = {}
    by_content: dict[bytes, int] = {}
    pieces, size = [], 0
    for storage in dict.fromkeys(storages):
        data = np.ascontiguousarray(storage.data)
        digest = hashlib.sha256(data.reshape(-1).view(np.uint8).data).digest()
        if digest not in by_content:
            by_content[digest] = round_up(size, alignment)
            pieces.append((by_content[digest], data))
            size = by_content[digest] + data.nbytes
        offsets[storage] = by_content[digest]
    return Weights(offsets, tuple(pieces), size)
