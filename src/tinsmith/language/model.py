"""`LanguageModel`, which feeds tokens to a compiled decoder, and the `load` that recognises one.

The program's entry point `read` takes a chunk of tokens, and `write` takes one. Both are told where
in the cache their tokens go, so the only state that is kept here is the length of the context.
"""

import math
from collections.abc import Iterator, Sequence
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

import numpy as np

from tinsmith.errors import InputError
from tinsmith.ir.signature import Signature
from tinsmith.ir.structure import Container, Fixed, Group, Port
from tinsmith.ir.types import Array, DType
from tinsmith.program import program
from tinsmith.program.lazy_instance import LazyInstance
from tinsmith.program.program import Program

if TYPE_CHECKING:
    from tinsmith.files import PathLike

READ, WRITE = "read", "write"
MOST_SINGLE_STEPS = 3
"""So few tokens take less time one by one than as a chunk."""

_RESULTS = ("logits", "max_tokens", "end_tokens")


def signature(length: int, vocabulary: int, max_tokens: int, ends: Sequence[int]) -> Signature:
    """Returns an entry point's signature. Its result also holds the facts that generation needs."""
    shapes = {"tokens": (1, length), "start": (1,), "count": (1,)}
    ports = tuple(Port(name, DType.INT32, shape) for name, shape in shapes.items())
    end_tokens = Group(Container.TUPLE, tuple(range(len(ends))), tuple(map(Fixed, ends)))
    results = Port("logits", DType.FLOAT32, (1, vocabulary)), Fixed(max_tokens), end_tokens
    arguments = Group(Container.MAPPING, tuple(shapes), ports)
    return Signature(arguments, len(ports), Group(Container.MAPPING, _RESULTS, results))


def pieces(tokens: Array, start: int, chunk: int) -> Iterator[tuple[str, list[Array]]]:
    """Yields the entry point and the inputs of each call that appends `[1, n]` tokens."""
    done, length = 0, tokens.shape[1]
    while done < length:
        name, size = (READ, chunk) if length - done > MOST_SINGLE_STEPS else (WRITE, 1)
        count, padded = min(size, length - done), np.zeros((1, size), np.int32)
        padded[:, :count] = tokens[:, done : done + count]
        yield name, [padded, np.array([start + done], np.int32), np.array([count], np.int32)]
        done += count


def as_tokens(ids: Any, vocabulary: int) -> Array:
    """Returns a tensor, an array or a list as int64 `[1, n]`, or raises `InputError`."""
    try:
        tokens = np.atleast_2d(np.asarray(ids))
    except (TypeError, ValueError, RuntimeError):
        tokens = np.array(None)
    if tokens.ndim != 2 or len(tokens) != 1 or not tokens.size or tokens.dtype.kind not in "iu":
        came = (
            f"{tokens.dtype} of shape {tokens.shape}"
            if tokens.dtype.kind in "biuf"
            else type(ids).__name__
        )
        raise InputError(f"expected one or more token numbers, of shape [1, n], but got {came}")
    if (outside := tokens[(tokens < 0) | (tokens >= vocabulary)]).size:
        raise InputError(f"There is no token {outside[0]}. They go from 0 to {vocabulary - 1}.")
    return np.array(tokens, np.int64)


def _like(ids: Any, array: Array) -> Any:
    """Returns a tensor if the caller gave one. Only then is PyTorch needed."""
    if not hasattr(ids, "new_tensor"):
        return array
    from tinsmith.frontends.torch import to_tensor

    return to_tensor(array)


class LanguageModel(Program):
    """What `compile_language_model` gives: a program with a context of tokens."""

    def __init__(self, instance: LazyInstance) -> None:
        super().__init__(instance)
        read = instance.callers[READ].signature
        facts = read.unflatten([None])
        self.max_tokens: int = facts["max_tokens"]
        self._end_tokens: tuple[int, ...] = facts["end_tokens"]
        self._chunk, self._vocabulary = read.inputs[0].shape[1], read.outputs[0].shape[1]
        self._length = 0

    def __call__(self, /, ids: Any) -> Any:
        """Appends `[1, n]` tokens to the context, and gives the last one's `[1, vocabulary]`."""
        tokens = as_tokens(ids, self._vocabulary)
        with self._instance.lock:
            self._require_room(self._length, tokens.shape[1])
            for name, inputs in pieces(tokens, self._length, self._chunk):
                result = self._instance.call((name,), inputs, {})
            self._length += tokens.shape[1]
        return _like(ids, result["logits"])

    def reset(self) -> None:
        """Empties the context. The cache needs no clearing, since only its filled part is read."""
        with self._instance.lock:
            self._length = 0

    def generate(
        self,
        input_ids: Any,
        max_new_tokens: int = 32,
        *,
        temperature: float = 0.0,
        top_k: int | None = None,
        seed: int | None = None,
        eos_token_id: int | Sequence[int] | None = None,
    ) -> Any:
        """Starts a new context, and returns the prompt and what follows it, as Transformers does.

        Args:
            max_new_tokens: it stops sooner after an end token, or when the context is full.
            temperature: 0 takes the likeliest token each time, and more draws one at random.
            top_k: draw only among so many of the likeliest.
            seed: makes the draws repeatable.
            eos_token_id: the end tokens. By default they are the model's, and `[]` means none.
        """
        prompt = as_tokens(input_ids, self._vocabulary)
        _check_sampling(max_new_tokens, temperature, top_k, seed)
        ends = np.ravel(self._end_tokens if eos_token_id is None else eos_token_id)
        random, new = np.random.default_rng(seed), list[int]()
        with self._instance.lock:
            self._require_room(0, prompt.shape[1])
            self.reset()
            while len(new) < max_new_tokens and self._length < self.max_tokens:
                logits = self(new[-1:] or prompt)[0]
                new.append(_choose(logits, temperature, top_k, random))
                if new[-1] in ends:
                    break
        return _like(input_ids, np.concatenate([prompt, np.array([new], np.int64)], 1))

    def _extra_files(self, name: str, separate_state: bool) -> dict[str, bytes]:
        from tinsmith.language.export import generation_header

        facts = self._chunk, MOST_SINGLE_STEPS, self._vocabulary, self.max_tokens, self._end_tokens
        header = generation_header(str(name), *facts, separate_state)
        return {f"{name}_generate.h": header.encode(errors="replace")}

    def _require_room(self, used: int, count: int) -> None:
        if used + count > self.max_tokens:
            held = f", and {used} are in use" if used else ""
            raise InputError(
                f"{count} token{'s do' if count > 1 else ' does'} not fit: the context has room for"
                f" {self.max_tokens}{held}.\n  {'Call reset(), shorten' if used else 'Shorten'} the"
                " prompt, or compile with a larger max_tokens."
            )


def _check_sampling(max_new_tokens: Any, temperature: Any, top_k: Any, seed: Any) -> None:
    counts = ("max_new_tokens", max_new_tokens, 0), ("top_k", top_k, 1), ("seed", seed, 0)
    for name, value, least in counts:
        is_absent = value is None and name != "max_new_tokens"
        if not is_absent and not (isinstance(value, Integral) and int(value) >= least):
            raise InputError(f"{name} is a whole number from {least} up, not {value!r:.60}")
    if not (isinstance(temperature, Real) and 0 <= float(temperature) < math.inf):
        raise InputError(f"temperature is a number from 0 up, not {temperature!r:.60}")


def _choose(
    logits: Array, temperature: float, top_k: int | None, random: "np.random.Generator"
) -> int:
    if not temperature:
        return int(logits.argmax())
    count = min(top_k or len(logits), len(logits))
    best = np.argpartition(logits, -count)[-count:]
    # The largest of the scores plus Gumbel noise is a draw from their softmax.
    return int(best[np.argmax(logits[best] + temperature * random.gumbel(size=count))])


def load(
    path: "PathLike", target: str | None = None, threads: int = 1, verify: bool = True
) -> Program:
    """Builds a saved program or language model again, perhaps for another target, with no torch.

    With `verify`, one that now runs elsewhere than it was checked is checked again, against the
    interpreter.
    """
    loaded = program.load(path, target, threads, verify)
    if loaded.entry_points != (READ, WRITE):
        return loaded
    result = loaded._instance.callers[READ].signature.result
    is_language_model = isinstance(result, Group) and result.keys == _RESULTS
    return LanguageModel(loaded._instance) if is_language_model else loaded
