"""Lets Python branch on tensors that depend on no input, as torchvision's `Normalize` does.

`torch.export` traces without data, so it fails at any `if tensor:`. An eager run therefore records
each answer, and the export is given the same answers, with an assertion in the graph for each. The
importer then proves that each assertion holds and depends only on constants, or refuses the branch.
"""

import sys
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch.overrides import TorchFunctionMode

from tinsmith.frontends.torch.origin import is_users

TRUTHS = frozenset({Tensor.__bool__, Tensor.equal, torch.equal})
NUMBERS = frozenset(
    {Tensor.item, Tensor.tolist, Tensor.__int__, Tensor.__float__, Tensor.__index__}
)

_MARK = "tinsmith assumes that this does not depend on the inputs"


def is_assumption(node: fx.Node) -> bool:
    """Returns whether a node asserts, of its first argument, what the export was told."""
    return node.target is torch.ops.aten._assert_async.msg and node.args[1] == _MARK


def _place_in_source() -> Hashable:
    frame = sys._getframe()
    while frame.f_back and not is_users(frame.f_code.co_filename):
        frame = frame.f_back
    return frame.f_code, frame.f_lineno


class Answers(TorchFunctionMode):
    """Records what some functions give for tensors, and then replays it in the same order."""

    def __init__(self, questions: Collection[object]) -> None:
        super().__init__()
        self.is_replaying = False
        self._questions = questions
        self._answers: dict[Hashable, deque[tuple[Any, Any]]] = defaultdict(deque)

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        if func not in self._questions or kwargs:
            return func(*args, **kwargs or {})
        answers = self._answers[func, _place_in_source()]
        if self.is_replaying and answers:
            answer, contents = answers.popleft()
            subject = _subject(*args)
            assumed = (subject == torch.tensor(contents, dtype=subject.dtype)).all()
            torch._assert_async(assumed, _MARK)
            return answer
        answer = func(*args)
        if not self.is_replaying:
            answers.append((answer, _subject(*args).tolist()))
        return answer


def _subject(x: Tensor, other: Tensor | None = None) -> Tensor:
    """Returns the tensor that decides an answer: the operand, or whether two are equal."""
    if other is None:
        return x
    return (x == other).all() if x.shape == other.shape else torch.tensor(False)
