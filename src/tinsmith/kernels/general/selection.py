"""Generates the kernels that pick a number of elements that depends on the data.

Each writes the indices that it picks to the front of a dense vector, fills the rest with zeros, and
writes their count.
"""

import numpy as np

from tinsmith.kernels.element import Element
from tinsmith.kernels.general.lines import Line, line
from tinsmith.kernels.kernel import Helper, Kernel, KernelBuilder
from tinsmith.kernels.library import function
from tinsmith.kernels.view import View


def _vector(k: KernelBuilder, view: View, hint: str) -> Line:
    return line(k, view, k.reads(view, hint), 0, 0)


def _collect(k: KernelBuilder, mask: View, indices: str, hint: str) -> str:
    """Writes the indices at which the mask is true, and returns the name of their count."""
    flags, found = _vector(k, mask, "mask"), k.let("int", hint, 0)
    with k.loop("i", mask.size) as i:
        k.line(f"if ({flags.stored(i)}) {indices}[{found}++] = {i};")
    return found


def _finish(k: KernelBuilder, indices: View, count: View, found: str) -> None:
    k.line(f"*{k.writes(count, 'count')} = {found};")
    k.line(f"while ({found} < {indices.size}) {k.writes(indices, 'indices')}[{found}++] = 0;")


def true_indices(mask: View, indices: View, count: View) -> Kernel:
    k = KernelBuilder("true_indices")
    _finish(k, indices, count, _collect(k, mask, k.writes(indices, "indices"), "found"))
    return k.finish(cost=mask.size)


def _intersection_over_union(element: Element) -> Helper:
    """Returns a helper that rounds each product, so that every compiler decides a tie alike."""
    t = element.held
    return function(
        f"{t} intersection_over_union_{t}(const {t} *a, const {t} *b)",
        f"""
        const {t} width = (b[2] < a[2] ? b[2] : a[2]) - (a[0] < b[0] ? b[0] : a[0]);
        const {t} height = (b[3] < a[3] ? b[3] : a[3]) - (a[1] < b[1] ? b[1] : a[1]);
        const volatile {t} shared = (width > 0 ? width : 0) * (height > 0 ? height : 0);
        const volatile {t} first = (a[2] - a[0]) * (a[3] - a[1]);
        const volatile {t} second = (b[2] - b[0]) * (b[3] - b[1]);
        return shared / (first + second - shared);
        """,
    )


def _rounded_down(threshold: float, element: Element) -> float:
    """Returns the number that an element is above exactly when it is above the threshold."""
    nearest = element.numpy.type(threshold)
    return float(nearest if float(nearest) <= threshold else np.nextafter(nearest, -np.inf))


def non_max_suppression(
    operands: tuple[View, View, View, View], indices: View, count: View, threshold: float
) -> Kernel:
    """Generates suppression from the dense boxes, the scores, the candidates and the groups.

    Each kept box costs a pass over the list of candidates that are left, so nothing is sorted.
    """
    k = KernelBuilder("non_max_suppression")
    boxes, scores, candidates, groups = operands
    overlap = _intersection_over_union(boxes.element)
    k.uses(overlap)
    corners, waiting = k.reads(boxes, "boxes"), k.scratch(Element.INT32, [scores.size], "waiting")
    score = _vector(k, scores, "scores").stored
    left, kept = _collect(k, candidates, waiting, "left"), k.let("int", "kept", 0)
    limit = boxes.element.literal(_rounded_down(threshold, boxes.element))
    with k.block(f"while ({left} > 0 && {kept} < {indices.size})"):
        best, spared = k.let("int", "best", f"{waiting}[0]"), k.let("int", "spared", 0)
        with k.loop("j", left, 1) as j:
            new, old = score(f"{waiting}[{j}]"), score(best)
            k.line(f"if (!isnan({old}) && !({new} <= {old})) {best} = {waiting}[{j}];")
        k.line(f"{k.writes(indices, 'indices')}[{kept}++] = {best};")
        with k.loop("j", left) as j:
            other = k.let("const int", "other", f"{waiting}[{j}]")
            ratio = f"{overlap.name}({corners} + 4 * {best}, {corners} + 4 * {other})"
            k.line(f"if ({other} == {best}) continue;")
            if groups.strides[0]:
                group = _vector(k, groups, "groups").stored
                ratio = f"{group(other)} == {group(best)} &&\n    {ratio}"
            k.line(f"if ({ratio} > {limit}) continue;")
            k.line(f"{waiting}[{spared}++] = {other};")
        k.line(f"{left} = {spared};")
    _finish(k, indices, count, kept)
    return k.finish(cost=16 * scores.size * indices.size)
