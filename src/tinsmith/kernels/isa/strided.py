"""Describes vectors of float32 that can be loaded and stored with any stride, as an FFT needs.

Code holds them in the type `fv`, adds and subtracts them with C's operators, and calls the helpers
that `strided_vectors` makes for the rest.
"""

from dataclasses import dataclass

from tinsmith.kernels.kernel import Helper
from tinsmith.kernels.library import function


@dataclass(frozen=True)
class StridedVectors:
    count: int
    helpers: tuple[Helper, ...]


def strided_vectors(count: int, **bodies: str) -> StridedVectors:
    """Spells the helpers with the vector types of GCC and Clang. `bodies` replaces some of them."""
    lanes = range(count)
    rows = {
        "gather": (
            "fv fv_gather(const float *p, int stride)",
            f"(fv){{{', '.join(f'p[{lane} * stride]' for lane in lanes)}}}",
        ),
        "scatter": (
            "void fv_scatter(float *p, int stride, fv x)",
            "\n".join(f"p[{lane} * stride] = x[{lane}];" for lane in lanes),
        ),
        "times": ("fv fv_times(fv x, float factor)", "x * factor"),
        "add_times": ("fv fv_add_times(fv sum, fv x, float factor)", "sum + x * factor"),
        "add_product": ("fv fv_add_product(fv sum, fv x, fv y)", "sum + x * y"),
    }
    layout = f"vector_size({4 * count}), aligned(4), may_alias"
    return StridedVectors(
        count,
        (
            Helper("fv", f"typedef float fv __attribute__(({layout}));"),
            *(function(head, bodies.get(name, body)) for name, (head, body) in rows.items()),
        ),
    )
