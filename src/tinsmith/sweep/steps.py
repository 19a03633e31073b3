"""The steps that random models are made of. Each is a line of PyTorch that takes `x`.

A step draws its settings with `pick`, the simplest option first, since shrinking moves towards it.
It may well draw settings that PyTorch refuses: such a step is left out.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

from tinsmith.ir import Shape

EXTENTS = (1, 2, 3, 4, 5, 7, 8, 9, 12, 15, 16, 17, 24, 33)
"""Below, at and above the widths of vectors and tiles."""


class Pick(Protocol):
    """Chooses one of the options, at random or as a recorded case did."""

    def __call__(self, *options: Any) -> Any: ...


@dataclass(frozen=True)
class Snippet:
    """One line of `forward`: an expression of `x`, and of `first`, which is the model's input.

    If `layer` holds the source of a module, `{layer}` in the expression stands for that module.
    """

    expression: str
    layer: str = ""


Draw: TypeAlias = Callable[[Pick, Shape], Snippet]

STEPS: dict[str, Draw] = {}
ROUGH: set[str] = set()
"""The steps that jump, so that quantization can change their result by any amount."""


def _smooth(draw: Draw) -> Draw:
    """Registers a step whose result moves little when its input does."""
    STEPS[draw.__name__] = draw
    return draw


def _rough(draw: Draw) -> Draw:
    """Registers a step whose result can jump."""
    ROUGH.add(draw.__name__)
    return _smooth(draw)


def _module(layer: str) -> Snippet:
    return Snippet("{layer}(x)", f"nn.{layer}")


def _axis(pick: Pick, shape: Shape) -> int:
    return int(pick(-1, *range(len(shape) - 1)))


def _each(pick: Pick, shape: Shape, *options: int) -> tuple[int, ...]:
    """Draws one setting for each spatial axis."""
    return tuple(pick(*options) for _ in shape[2:])


def _groups(pick: Pick, channels: int) -> int:
    return int(pick(1, 1, channels, math.gcd(channels, 2), math.gcd(channels, 3)))


def _convolution(pick: Pick, shape: Shape) -> str:
    """Draws a convolution's rank and arguments. The caller closes the bracket."""
    groups = _groups(pick, shape[1])
    outputs = groups * pick(*(EXTENTS if groups == 1 else (1, 1, 2, 3)))
    return (
        f"{len(shape) - 2}d({shape[1]}, {outputs}, {_each(pick, shape, 1, 2, 3, 3, 5)},"
        f" stride={_each(pick, shape, 1, 1, 2, 3)}, padding={_each(pick, shape, 0, 1, 1, 2)},"
        f" dilation={_each(pick, shape, 1, 1, 1, 2)}, groups={groups}, bias={pick(False, True)}"
    )


def _window(pick: Pick, shape: Shape) -> str:
    """Draws a pool's rank and arguments. The caller closes the bracket."""
    size = _each(pick, shape, 1, 2, 3)
    padding = tuple(pick(0, extent // 2) for extent in size)
    return (
        f"{len(shape) - 2}d(x, {size}, {_each(pick, shape, 1, 2, 3, 4)}, {padding},"
        f" ceil_mode={pick(False, True)}"
    )


@_smooth
def conv(pick: Pick, shape: Shape) -> Snippet:
    mode = pick("zeros", "zeros", "zeros", "reflect", "replicate", "circular")
    return _module(f"Conv{_convolution(pick, shape)}, padding_mode={mode!r})")


@_smooth
def conv_block(pick: Pick, shape: Shape) -> Snippet:
    rank, channels, size = len(shape) - 2, shape[1], pick(1, 3, 3, 5)
    layer = (
        f"nn.Sequential(nn.Conv{rank}d({channels}, {channels}, {size}, padding={size // 2},"
        f" groups={pick(1, channels)}), nn.BatchNorm{rank}d({channels}),"
        f" nn.{pick('Identity', 'ReLU', 'ReLU6', 'Hardswish', 'SiLU')}())"
    )
    return Snippet(pick("{layer}(x)", "x + {layer}(x)", "F.relu(x + {layer}(x))"), layer)


@_smooth
def conv_transpose(pick: Pick, shape: Shape) -> Snippet:
    extra = _each(pick, shape, 0, 0, 0, 1)
    return _module(f"ConvTranspose{_convolution(pick, shape)}, output_padding={extra})")


@_smooth
def linear(pick: Pick, shape: Shape) -> Snippet:
    return _module(f"Linear({shape[-1]}, {pick(*EXTENTS, 65)}, bias={pick(False, True)})")


@_smooth
def matmul(pick: Pick, shape: Shape) -> Snippet:
    outer = "torch.einsum('bi...,bj...->bij', x, x.tanh())"
    return Snippet(pick("x @ x.mT", "x.mT @ x", "x @ x.flip(-1).mT", "x[:1] @ x.mT", outer))


@_smooth
def attention(pick: Pick, shape: Shape) -> Snippet:
    causal = pick(False, True)
    return Snippet(f"F.scaled_dot_product_attention(x, x.flip(-2), x, is_causal={causal})")


@_smooth
def max_pool(pick: Pick, shape: Shape) -> Snippet:
    return Snippet(f"F.max_pool{_window(pick, shape)}, dilation={_each(pick, shape, 1, 1, 1, 2)})")


@_smooth
def average_pool(pick: Pick, shape: Shape) -> Snippet:
    divisor = f", divisor_override={pick(None, None, 1, 2, 7)}" if len(shape) > 3 else ""
    return Snippet(
        f"F.avg_pool{_window(pick, shape)}, count_include_pad={pick(True, False)}{divisor})"
    )


@_smooth
def adaptive_pool(pick: Pick, shape: Shape) -> Snippet:
    extents = _each(pick, shape, 1, 1, 2, 3, 5)
    return Snippet(f"F.adaptive_{pick('avg', 'avg', 'max')}_pool{len(shape) - 2}d(x, {extents})")


@_smooth
def resize(pick: Pick, shape: Shape) -> Snippet:
    blend = {3: "linear", 4: "bilinear"}.get(len(shape), "trilinear")
    mode = pick("'nearest'", f"{blend!r}", f"{blend!r}, align_corners=True", "'nearest-exact'")
    size = pick("scale_factor=2", "scale_factor=1.5", f"size={_each(pick, shape, 1, 3, 4, 9)}")
    return Snippet(f"F.interpolate(x, {size}, mode={mode})")


@_smooth
def activation(pick: Pick, shape: Shape) -> Snippet:
    names = "relu sigmoid tanh gelu silu relu6 hardswish hardsigmoid elu leaky_relu softplus mish"
    return Snippet(f"F.{pick(*names.split())}({pick('x', '3 * x', 'x - 1')})")


@_smooth
def function(pick: Pick, shape: Shape) -> Snippet:
    of_any = [f"x.{name}()" for name in ("neg", "abs", "square", "sin", "erf", "atan")]
    of_positive = [f"(x.abs() + 1).{name}()" for name in ("sqrt", "rsqrt", "log", "reciprocal")]
    return Snippet(pick(*of_any, *of_positive, "x.clamp(-0.5, 1.5)", "x.clamp(max=2).exp()"))


@_smooth
def binary(pick: Pick, shape: Shape) -> Snippet:
    axis = _axis(pick, shape)
    other = pick("0.5", f"x.flip({axis})", f"x.mean({axis}, keepdim=True)", "x.sigmoid()")
    forms = ("x + {}", "x - {}", "x * {}", "x / (abs({}) + 1)", "x.clamp(min={})")
    return Snippet(pick(*forms).format(other))


@_smooth
def skip(pick: Pick, shape: Shape) -> Snippet:
    """Keeps the input alive across the steps before it, as a residual connection does."""
    joined = "torch.cat([x.flatten(1), first.flatten(1)], 1)"
    return Snippet(pick("x + first", "x * first.sigmoid()", joined, "x - first.mean()"))


@_smooth
def gate(pick: Pick, shape: Shape) -> Snippet:
    axis, spatial = _axis(pick, shape), tuple(range(2, len(shape)))
    squeezed = f"x * F.hardsigmoid(x.mean({spatial}, keepdim=True))"
    halves = f"x.chunk(2, {axis})[0] * F.silu(x.chunk(2, {axis})[1])"
    forms = f"F.glu(x, {axis})", squeezed, halves, f"F.normalize(x, dim={axis})"
    line: Snippet = pick(*map(Snippet, forms), _module(f"PReLU({pick(1, shape[1])})"))
    return line


@_smooth
def recurrent(pick: Pick, shape: Shape) -> Snippet:
    layer = (
        f"nn.{pick('RNN', 'GRU', 'LSTM')}({shape[-1]}, {pick(1, 4, 9, 17)}, batch_first=True,"
        f" bidirectional={pick(False, True)})"
    )
    return Snippet("{layer}(x.flatten(1, -2)[:, :4] if x.ndim > 2 else x[None])[0]", layer)


@_smooth
def softmax(pick: Pick, shape: Shape) -> Snippet:
    return Snippet(f"x.{pick('softmax', 'softmax', 'log_softmax')}({_axis(pick, shape)})")


@_smooth
def norm(pick: Pick, shape: Shape) -> Snippet:
    last = shape[-pick(1, 1, 2) :]
    grouped = f"GroupNorm({_groups(pick, shape[1])}, {shape[1]})"
    batch = f"BatchNorm{max(len(shape) - 2, 1)}d({shape[1]})"
    return _module(pick(f"LayerNorm({last})", f"RMSNorm({last})", grouped, batch))


@_smooth
def reduce(pick: Pick, shape: Shape) -> Snippet:
    axes = pick(_axis(pick, shape), (-2, -1), (0, -1))
    name = pick("sum", "mean", "amax", "amin", "var", "logsumexp")
    return Snippet(pick(f"x.{name}({axes}, keepdim=True)", f"x.{name}({axes})", "x.cumsum(-1)"))


@_smooth
def rearrange(pick: Pick, shape: Shape) -> Snippet:
    first, second = _axis(pick, shape), _axis(pick, shape)
    moved = f"x.transpose({first}, {second})", f"x.movedim({first}, {second})"
    shifted = f"x.flip({first})", f"x.roll({pick(1, -2)}, {first})"
    layout = "x.contiguous(memory_format=torch.channels_last)", "F.pixel_shuffle(x, 2)"
    return Snippet(pick(*moved, *shifted, *layout, f"x.flatten({first})", f"x.unsqueeze({first})"))


@_smooth
def slicing(pick: Pick, shape: Shape) -> Snippet:
    before = ":, " * (_axis(pick, shape) % len(shape))
    return Snippet(f"x[{before}{pick('', 1, 2, -3)}:{pick('', -1, 5, 99)}:{pick('', 2, 3)}]")


@_smooth
def overwrite(pick: Pick, shape: Shape) -> Snippet:
    axis, step = _axis(pick, shape), pick(1, 2, 3)
    before = ":, " * (axis % len(shape))
    written = f"x.slice_scatter(x[{before}1::{step}] * 2, {axis}, 1, step={step})"
    chosen = f"x.index_select({axis}, torch.tensor([{shape[axis] - 1}, 0, 0]))"
    return Snippet(pick(written, chosen, f"x.unfold({axis}, {pick(1, 2, 3)}, {step})"))


@_smooth
def concatenate(pick: Pick, shape: Shape) -> Snippet:
    parts = pick("x, x", "x, 0.25 * x", "x.relu(), x, x.tanh()")
    repeats = tuple(pick(1, 1, 2) for _ in shape)
    joined = f"torch.{pick('cat', 'cat', 'stack')}([{parts}], {_axis(pick, shape)})"
    return Snippet(pick(joined, joined, f"x.repeat{repeats}"))


@_smooth
def pad(pick: Pick, shape: Shape) -> Snippet:
    amounts = tuple(pick(0, 1, 2, -1) for _ in range(2 * max(len(shape) - 2, 1)))
    mode = pick("value=0.0", "value=1.5", "'reflect'", "'replicate'", "'circular'")
    return Snippet(f"F.pad(x, {amounts}, {mode})")


@_smooth
def top_values(pick: Pick, shape: Shape) -> Snippet:
    axis = _axis(pick, shape)
    found = f"x.topk({pick(1, 2, 3, shape[axis])}, {axis}, largest={pick(True, False)})"
    return Snippet(pick(f"{found}.values", f"x.gather({axis}, {found}.indices)"))


@_rough
def indices(pick: Pick, shape: Shape) -> Snippet:
    axis = _axis(pick, shape)
    forms = f"x.topk({pick(1, 2, 3)}, {axis}).indices", f"x.argmax({axis})", f"x.argsort({axis})"
    return Snippet(pick(*forms, f"x.min({axis}, keepdim=True).indices"))


@_rough
def look_up(pick: Pick, shape: Shape) -> Snippet:
    rows = pick(2, 5, 17)
    embedding = f"nn.Embedding({rows}, {pick(1, 3, 8)})"
    return Snippet(f"{{layer}}((4 * x).long().remainder({rows}))", embedding)


@_rough
def scatter(pick: Pick, shape: Shape) -> Snippet:
    axis = _axis(pick, shape)
    return Snippet(f"x.scatter_add({axis}, (4 * x).long().remainder({shape[axis]}), x)")


@_rough
def decide(pick: Pick, shape: Shape) -> Snippet:
    rounded = [f"(3 * x).{name}()" for name in ("floor", "round", "trunc", "sign")]
    choices = "torch.where(x > 0.25, x, x.flip(-1))", "x.masked_fill(x < 0, -2.0)", "x.tril()"
    return Snippet(pick(*choices, *rounded, "x.remainder(0.75)", "x.fmod(-0.75)", "x > x.flip(-1)"))


@_rough
def integers(pick: Pick, shape: Shape) -> Snippet:
    whole = f"(20 * x).clamp(-99, 99).to(torch.{pick('int32', 'int64', 'int16', 'int8')})"
    operations = ("+ 100", "* 7", "// 3", "// -4", "% 5", "% -3", "& 13", "^ 6", "<< 2", ">> 1")
    return Snippet(f"({whole} {pick(*operations)}){pick('', '.float()', '.sum(-1)', '.cumsum(0)')}")
