"""Keeps the earlier frames of a value in a state, for a layer that looks back at them.

A long history is a ring: each call overwrites its oldest frames, and a second state says where
those are. A short one is shifted instead, which needs no indices and so stays on any accelerator.
"""

import numpy as np

from tinsmith.ir import Array, Builder, DType, State, Value, constant
from tinsmith.ops import compose as c
from tinsmith.ops.elementwise import Comparison
from tinsmith.ops.indexing import Put, Take

_LEAST_RING_CALLS = 4
_LEAST_RING_FRAME = 8
"""With fewer elements in a frame, a ring's indices would cost as much as shifting the frames."""


def with_history(
    b: Builder, name: str, new: Value, axis: int, history: Array, count: int, allows_ring: bool
) -> tuple[Value, list[State]]:
    """Returns the first `count` frames of the history followed by `new`, and the states for that.

    `history` holds the frames that come before the first call's.
    """
    step, length = new.shape[axis], history.shape[axis]
    frame = int(np.prod(new.shape[axis + 1 :]))
    if not allows_ring or length < _LEAST_RING_CALLS * step or frame < _LEAST_RING_FRAME:
        held = Value(new.type.with_shape(history.shape))
        frames = c.concat(b, [held, new], axis)
        state = State(name, history, held, c.narrow(b, frames, axis, step, length))
        return c.narrow(b, frames, axis, 0, count), [state]

    size = length + step
    initial = np.concatenate([history, history.take([-1] * step, axis)], axis)
    ring, oldest = Value(new.type.with_shape(initial.shape)), Value(constant([0], DType.INT32).type)

    def places(offsets: range) -> Value:
        ahead = c.add(b, oldest, constant(np.array(offsets), DType.INT32))
        is_inside = c.compare(b, Comparison.LESS, ahead, size)
        return c.select(b, is_inside, ahead, c.sub(b, ahead, size))

    written = b.add(Put(axis), ring, places(range(length, size)), new)
    states = [
        State(name, initial, ring, written),
        State(f"{name}.oldest", np.zeros(1, np.int32), oldest, places(range(step, step + 1))),
    ]
    return b.add(Take(axis), written, places(range(count))), states
