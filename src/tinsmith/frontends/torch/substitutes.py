"""Stands in, during an export, for library code that `torch.export` traces wrongly or not at all.

Only the export sees these. The oracle runs the libraries' own code, and so checks them.
"""

import contextlib
import inspect
import itertools
import sys
from collections.abc import Iterator
from traceback import StackSummary
from typing import Any

import torch
from torch import Tensor, nn

from tinsmith.frontends.torch.origin import is_users


@contextlib.contextmanager
def substituted(model: nn.Module) -> Iterator[None]:
    """Puts the substitutes in place, and then leaves the model and the libraries as they were."""
    with contextlib.ExitStack() as undo:
        tracer = torch.fx.proxy.TracerBase
        undo.callback(setattr, tracer, "_filter_traceback_frames", tracer._filter_traceback_frames)
        tracer._filter_traceback_frames = _frames_of_model  # type: ignore[method-assign]
        if boxes := sys.modules.get("torchvision.ops.boxes"):
            # The code is swapped, and not the name, because users import these functions directly.
            for function, substitute in (boxes.nms, _nms), (boxes.batched_nms, _batched_nms):
                undo.callback(setattr, function, "__code__", function.__code__)
                function.__code__ = substitute.__code__
        for module in model.modules():
            if isinstance(module, nn.TransformerEncoder) and module.use_nested_tensor:
                _zero_padded_positions(module, undo)
        yield


def _frames_of_model(self: object, user_stack_summary: StackSummary) -> StackSummary:
    """Records the user's own helper functions for a node, where PyTorch keeps only `forward`."""
    inside = itertools.dropwhile(lambda frame: frame.name != "forward", user_stack_summary)
    return StackSummary.from_list(
        [
            frame
            for frame in inside
            if frame.name == "forward"
            or ("-packages" not in frame.filename and is_users(frame.filename))
        ]
    )


@torch.library.custom_op("tinsmith::nms", mutates_args=())
def suppress(boxes: Tensor, scores: Tensor, classes: Tensor | None, threshold: float) -> Tensor:
    """Is torchvision's `nms` or `batched_nms`, as one operator that may keep any number of boxes.

    The export of `nms` claims that at least two boxes are kept, and `batched_nms` branches on how
    many there are.
    """
    ops = sys.modules["torchvision.ops"]
    if classes is None:
        return torch.as_tensor(ops.nms(boxes, scores, threshold))
    return torch.as_tensor(ops.batched_nms(boxes, scores, classes, threshold))


@suppress.register_fake
def _kept_boxes(boxes: Tensor, scores: Tensor, classes: Tensor | None, threshold: float) -> Tensor:
    count = boxes.shape[0]
    if isinstance(count, int) and count <= 1:
        return boxes.new_empty(count, dtype=torch.int64)
    limits = {"min": 1, "max": count} if isinstance(count, int) else {}
    return boxes.new_empty(torch.library.get_ctx().new_dynamic_size(**limits), dtype=torch.int64)


def _nms(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Any:
    return torch.ops.tinsmith.nms(boxes, scores, None, iou_threshold)


def _batched_nms(boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float) -> Any:
    return torch.ops.tinsmith.nms(boxes, scores, idxs, iou_threshold)


def _zero_padded_positions(encoder: nn.TransformerEncoder, undo: contextlib.ExitStack) -> None:
    """Makes the traced encoder give what its fast path gives, with `enable_nested_tensor`.

    That path drops padded positions if all of them come last, and fills in zeros before the norm.
    """
    padding: list[Tensor] = []

    def before(_: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        given = (
            inspect.signature(nn.TransformerEncoder.forward).bind_partial(encoder, *args).arguments
        )
        given |= kwargs
        mask = given.get("src_key_padding_mask")
        is_fast = torch.backends.mha.get_fastpath_enabled() and not encoder.layers[0].training
        is_fast &= mask is not None and mask.ndim == 2 and given.get("mask") is None
        padding[:] = [given["src_key_padding_mask"] != 0] if is_fast else []

    def after(_: nn.Module, _args: object, output: Tensor) -> Tensor:
        if not padding:
            return output
        is_padding = padding.pop()
        comes_last = ~(is_padding[:, :-1] & ~is_padding[:, 1:]).any()
        return output.masked_fill((is_padding & comes_last)[..., None], 0)

    undo.enter_context(encoder.register_forward_pre_hook(before, with_kwargs=True))
    undo.enter_context(encoder.layers[-1].register_forward_hook(after))
