"""The transforms of Winograd's minimal filtering with three taps, as C formulas.

For inputs `d` and taps `g` along one axis, `outputs(inputs(d) * weights(g))` is `scale` times
their correlation. Every coefficient is an integer, so this holds in wrapping arithmetic too.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tinsmith.kernels.code import Index
from tinsmith.kernels.kernel import KernelBuilder


@dataclass(frozen=True)
class WinogradTransform:
    inputs: tuple[str, ...]
    weights: tuple[str, ...]
    outputs: tuple[str, ...]
    scale: int

    @property
    def points(self) -> int:
        return len(self.inputs)


_BY_TWO = WinogradTransform(
    ("{0} - {2}", "{1} + {2}", "{2} - {1}", "{1} - {3}"),
    ("{0}", "({0} + {2}) + {1}", "({0} + {2}) - {1}", "{2}"),
    ("2 * {0} + ({1} + {2})", "({1} - {2}) - 2 * {3}"),
    2,
)
_BY_FOUR = WinogradTransform(
    (
        "({4} - {2}) + 4 * ({0} - {2})",
        "({4} - 4 * {2}) + ({3} - 4 * {1})",
        "({4} - 4 * {2}) - ({3} - 4 * {1})",
        "({4} - {2}) + 2 * ({3} - {1})",
        "({4} - {2}) - 2 * ({3} - {1})",
        "({5} - {3}) - 4 * ({3} - {1})",
    ),
    (
        "{0}",
        "({0} + {2}) + {1}",
        "({0} + {2}) - {1}",
        "({0} + 4 * {2}) + 2 * {1}",
        "({0} + 4 * {2}) - 2 * {1}",
        "{2}",
    ),
    (
        "({3} + {4}) - 4 * ({1} + {2}) + 6 * {0}",
        "2 * ({3} - {4}) - 4 * ({1} - {2})",
        "4 * (({3} + {4}) - ({1} + {2}))",
        "8 * ({3} - {4}) - 4 * ({1} - {2}) + 24 * {5}",
    ),
    24,
)

# With a stride of 2, the outer taps filter the even inputs, and the middle tap scales the odd ones.
_HALVING_BY_TWO = WinogradTransform(
    ("{0} - {2}", "{2}", "{4} - {2}", "{1}", "{3}"),
    ("{0}", "{0} + {2}", "{2}", "{1}", "{1}"),
    ("({0} + {1}) + {3}", "({1} + {2}) + {4}"),
    1,
)
_HALVING_BY_FOUR = WinogradTransform(
    (
        "({6} - {2}) + 2 * ({0} - {4})",
        "({6} - {4}) - 2 * {2}",
        "({6} - {4}) + 2 * ({2} - {4})",
        "{6} - {2}",
        "({8} - {4}) - 2 * ({6} - {2})",
        *("{1}", "{3}", "{5}", "{7}"),
    ),
    ("{0}", "{0} + {2}", "{0} - {2}", "{0} + 2 * {2}", "{2}", *["{1}"] * 4),
    (
        "3 * ({0} - {1}) + ({3} - {2}) + 6 * {5}",
        "({2} - 3 * {1}) + 2 * {3} + 6 * {6}",
        "4 * {3} - ({2} + 3 * {1}) + 6 * {7}",
        "({2} - 3 * {1}) + 8 * {3} + 6 * ({4} + {8})",
    ),
    6,
)

BY_STRIDE = {1: (_BY_TWO, _BY_FOUR), 2: (_HALVING_BY_TWO, _HALVING_BY_FOUR)}


def two_passes(
    k: KernelBuilder,
    vector: str,
    formulas: tuple[Sequence[str], Sequence[str]],
    extents: tuple[int, int],
    read: Callable[[int, Index], str],
    rows: Index,
    write: Callable[[Index, int, str], None],
) -> None:
    """Transforms down each column of a patch, and then across each of its first `rows` rows."""
    (down, across), (height, width) = formulas, extents
    half = k.name("half")
    k.line(f"{vector} {half}[{len(down)}][{width}];")
    with k.loop("j", width) as j:
        values = [k.let(f"const {vector}", "t", f"({vector}){read(i, j)}") for i in range(height)]
        for index, formula in enumerate(down):
            k.line(f"{half}[{index}][{j}] = {formula.format(*values)};")
    with k.loop("i", rows) as i:
        values = [k.let(f"const {vector}", "t", f"{half}[{i}][{j}]") for j in range(width)]
        for index, formula in enumerate(across):
            write(i, index, formula.format(*values))
