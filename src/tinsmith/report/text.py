"""Renders reports and profiles as plain text.

The small formatters at the end, for sizes, times and names, also serve the HTML templates.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence

from tinsmith.backends.interface import LayerCost, Measurement, Partition
from tinsmith.ir import Origin
from tinsmith.report.figures import Figures, TensorReport
from tinsmith.report.terminal import table
from tinsmith.verify.losses import Loss

_MOST_ROWS = 8


def summary(report: Figures) -> str:
    """Returns the short form of a report: the verdict, the memory, and what to look at first."""
    return f"{report.target}, {report.precision}\n{table(facts(report), indent=2)}"


def facts(report: Figures) -> list[tuple[str, str]]:
    """Returns the rows of the summary, each as a label and a value."""
    rows = [("checked on", report.checked_on or "nothing: verification was off")]
    if report.sqnr_db is not None:
        where = f", in {report.worst_part}" if report.worst_part else ""
        rows.append(("SQNR", decibels(report.sqnr_db) + where))
    if report.divergence is not None:
        rows.append(("divergence", f"{report.divergence:.4f} nats from PyTorch's next token"))
    if report.distance_codes is not None:
        rows.append(("distance", f"{report.distance_codes:.2f} codes RMS from the file's runtime"))
    if report.agreement is not None:
        rows.append(("agreement", f"{report.agreement:.1%}"))
    rows += [("RAM", _ram(report)), ("flash", _flash(report))]
    rows.append(("stack", size(report.stack_bytes)))
    if report.estimated_cycles is not None:
        rows.append(("cycles", f"{report.estimated_cycles:,}, as the vendor's compiler estimates"))
    rows += _labelled_rows("input", map(_tensor, report.inputs))
    rows += _labelled_rows("output", map(_tensor, report.outputs))
    if len(report.partitions) > 1 or any(part.reason for part in report.partitions):
        rows += _labelled_rows("regions", map(_region, report.partitions))
    rows += _labelled_rows("loses most", map(_loss, report.losses))
    kept = (f"{place_of(layer.origin)}: {layer.note}" for layer in report.layers if layer.note)
    return (
        rows + _labelled_rows("widened", dict.fromkeys(kept)) + _labelled_rows("note", report.notes)
    )


def layers(report: Figures) -> str:
    """Returns a table of every layer's precision and SQNR."""
    header = ("layer", "operators", "precision", "own SQNR", "accumulated", "source")
    rows = [
        (
            name_of(layer.origin),
            operators(layer.ops),
            layer.precision,
            decibels(layer.local_sqnr_db),
            decibels(layer.sqnr_db),
            source_of(layer.origin),
        )
        for layer in report.layers
    ]
    return table([header, *rows], right=(3, 4))


def profile(measurement: Measurement, most: int | None = None) -> str:
    """Returns a profile's totals, and then a table of its layers, or of the first `most`.

    Layers are ordered by how far they are from their limit or, with no limit, by their cost.
    """
    totals, costs = [], measured(measurement)
    if measurement.seconds is not None:
        totals.append(("time", duration(measurement.seconds)))
    limits = [layer.limit.seconds for layer in costs if layer.limit]
    if limits:
        totals.append(("limit", f"{duration(sum(limits))}, at this CPU's measured peaks"))
    if measurement.instructions is not None:
        totals.append((measurement.unit, f"{measurement.instructions:,} executed (not cycles)"))
    if measurement.why_uncounted:
        totals.append((measurement.unit, f"unknown: {measurement.why_uncounted}"))
    if measurement.stack_bytes is not None:
        totals.append(("stack", f"{size(measurement.stack_bytes)}, measured"))
    if omitted := left_out(measurement):
        totals.append(("left out", omitted))
    whole = sum(map(cost_of, costs))
    if not whole:
        return table(totals) or "This target's simulator measures nothing."
    rows = [
        (
            f"{cost_of(layer) / whole:.1%}",
            cost_text(layer),
            *_against_limit(layer),
            name_of(layer.origin),
            operators(layer.ops),
            source_of(layer.origin),
        )
        for layer in sorted(costs, key=_excess, reverse=True)[:most]
    ]
    figures = ("share", "cost", *(("limit", "lost", "set by") if limits else ()))
    header = (*figures, "layer", "operators", "source")
    return f"{table(totals)}\n\n{table([header, *rows], right=tuple(range(len(figures))))}"


def measured(measurement: Measurement) -> list[LayerCost]:
    """Returns the layers with a cost in one unit: instructions if any has those, or else time."""
    counted = [layer for layer in measurement.layers if layer.instructions is not None]
    return counted or [layer for layer in measurement.layers if layer.seconds is not None]


def left_out(measurement: Measurement) -> str | None:
    """Says which layers `measured` leaves out, if there are any."""
    costs = measured(measurement)
    if len(costs) in (0, len(measurement.layers)):
        return None
    if costs[0].instructions is None:
        return "the accelerator's layers, which its simulator cannot measure"
    return "the CPU's layers, whose instructions are not counted"


def _excess(layer: LayerCost) -> float:
    """Returns how much a layer costs beyond its limit."""
    return max(cost_of(layer) - (layer.limit.seconds if layer.limit else 0), 0)


def _against_limit(layer: LayerCost) -> tuple[str, ...]:
    limit = layer.limit
    return (duration(limit.seconds), duration(_excess(layer)), limit.cause) if limit else ()


def size(count: int | None) -> str:
    return "unknown" if count is None else f"{count:,} bytes"


def decibels(figure: float | None) -> str:
    return "-" if figure is None else "exact" if figure == math.inf else f"{figure:.1f} dB"


def duration(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:.2f} s"
    if seconds < 1e-6:
        return f"{seconds * 1e9:.0f} ns"
    return f"{seconds * 1e3:.2f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.1f} us"


def cost_of(layer: LayerCost) -> float:
    return layer.instructions or layer.seconds or 0


def cost_text(layer: LayerCost) -> str:
    return f"{layer.instructions:,}" if layer.instructions else duration(layer.seconds or 0)


def name_of(origin: Origin) -> str:
    return origin.module or "(top)"


def place_of(origin: Origin) -> str:
    """The module and the line, or whichever is known."""
    if origin.module and origin.file:
        return f"{origin.module} ({source_of(origin)})"
    return source_of(origin) or name_of(origin)


def source_of(origin: Origin) -> str:
    return f"{origin.file}:{origin.line}" if origin.file else ""


def operators(ops: Sequence[str], most: int = 4) -> str:
    counts = [f"{op} x{n}" if n > 1 else op for op, n in Counter(ops).items()]
    return ", ".join(counts[:most] + ["..."] * (len(counts) > most))


def _ram(report: Figures) -> str:
    text = size(report.arena_bytes)
    if report.max_ram_bytes:
        text += f" of {report.max_ram_bytes:,} allowed"
    if (peak := report.peak_step) is not None:
        text += f", at its peak in {place_of(report.steps[peak].origin)}"
    return text


def _flash(report: Figures) -> str:
    if report.code_bytes is None:
        return f"{size(report.weight_bytes)} of weights, and code of unknown size"
    total = size(report.weight_bytes + report.code_bytes)
    return f"{total}: {report.weight_bytes:,} of weights and {report.code_bytes:,} of code"


def _tensor(tensor: TensorReport) -> str:
    seen = f"{tensor.dtype}{list(tensor.shape)}"
    stored = "" if tensor.stored == seen else f", stored as {tensor.stored}"
    return f"{tensor.name}: {seen}{stored}"


def _loss(loss: Loss) -> str:
    origin, reads = loss.layer.origin, loss.layer.reads
    before = f", after {name_of(reads)}" if reads and reads.module != origin.module else ""
    return f"{decibels(loss.sqnr_db)} in {place_of(origin)}{before}"


def _region(part: Partition) -> str:
    return f"{part.target}: {operators(part.ops)}" + (f". {part.reason}" if part.reason else "")


def _labelled_rows(label: str, entries: Iterable[str]) -> list[tuple[str, str]]:
    """Returns rows for the first few entries, with the label on the first row only."""
    lines = list(entries)
    if len(lines) > _MOST_ROWS:
        lines[_MOST_ROWS - 1 :] = [f"and {len(lines) - _MOST_ROWS + 1} more"]
    return [("" if index else label, line) for index, line in enumerate(lines)]
