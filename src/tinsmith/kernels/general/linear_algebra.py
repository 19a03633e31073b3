"""Generates Gaussian elimination and Cholesky factoring, for batches of small dense matrices."""

import textwrap

from tinsmith.kernels.code import times, total
from tinsmith.kernels.element import Element
from tinsmith.kernels.kernel import Kernel, KernelBuilder
from tinsmith.kernels.view import View


def _suffix(element: Element) -> str:
    return "f" if element is Element.FLOAT32 else ""


def solve(a: View, b: View, x: View, pivots: View) -> Kernel:
    """Eliminates in a scratch whose rows are those of `a`, each followed by that of `b`."""
    k, t, f = KernelBuilder("solve"), a.element.held, _suffix(a.element)
    batch, size, columns = b.shape
    width = size + columns
    scratch = k.scratch(a.element, [size, width])
    with k.items(batch) as item:
        left = total(k.reads(a, "a"), times(item, size * size))
        right, found = (
            total(pointer, times(item, size * columns))
            for pointer in (k.reads(b, "b"), k.writes(x, "x"))
        )
        k.let(f"{t} *", "diagonal", total(k.writes(pivots, "pivots"), times(item, size)))
        code = f"""
        for (int i = 0; i < {size}; ++i) {{
            {t} *row = {scratch} + i * {width};
            memcpy(row, {left} + i * {size}, {size} * sizeof({t}));
            memcpy(row + {size}, {right} + i * {columns}, {columns} * sizeof({t}));
        }}
        for (int k = 0; k < {size}; ++k) {{
            {t} *top = {scratch} + k * {width}, *best = top;
            for (int i = k + 1; i < {size}; ++i) {{
                {t} *row = {scratch} + i * {width};
                if (!isnan(best[k]) && !(fabs{f}(row[k]) <= fabs{f}(best[k]))) best = row;
            }}
            for (int j = k; j < {width}; ++j) {{
                const {t} held = top[j];
                top[j] = best[j];
                best[j] = held;
            }}
            diagonal[k] = best == top ? top[k] : -top[k];
            for (int i = k + 1; i < {size}; ++i) {{
                {t} *row = {scratch} + i * {width};
                const {t} factor = row[k] / (top[k] == 0 ? 1 : top[k]);
                for (int j = k + 1; j < {width}; ++j) row[j] -= factor * top[j];
            }}
        }}
        for (int k = {size - 1}; k >= 0; --k) {{
            {t} *solved = {scratch} + k * {width};
            for (int j = {size}; j < {width}; ++j) solved[j] /= solved[k];
            for (int i = 0; i < k; ++i) {{
                {t} *row = {scratch} + i * {width};
                for (int j = {size}; j < {width}; ++j) row[j] -= row[k] * solved[j];
            }}
            memcpy({found} + k * {columns}, solved + {size}, {columns} * sizeof({t}));
        }}"""
        k.line(textwrap.dedent(code).strip())
    return k.finish(cost=batch * size * size * width)


def cholesky(a: View, lower: View) -> Kernel:
    k, t, f = KernelBuilder("cholesky"), a.element.held, _suffix(a.element)
    batch, size, _ = a.shape
    with k.items(batch) as item:
        k.let(f"const {t} *", "matrix", total(k.reads(a, "a"), times(item, size * size)))
        k.let(f"{t} *", "lower", total(k.writes(lower), times(item, size * size)))
        code = f"""
        for (int i = 0; i < {size}; ++i) {{
            {t} *row = lower + i * {size};
            for (int j = 0; j <= i; ++j) {{
                const {t} *above = lower + j * {size};
                {t} rest = matrix[i * {size} + j];
                for (int k = 0; k < j; ++k) rest -= row[k] * above[k];
                row[j] = j < i ? rest / above[j] : sqrt{f}(rest);
            }}
            for (int j = i + 1; j < {size}; ++j) row[j] = 0;
        }}"""
        k.line(textwrap.dedent(code).strip())
    return k.finish(cost=batch * size**3)
