"""Renders a report as HTML: a fragment for notebooks, or a whole page.

The page is one file that needs no network and no script. Templates escape all of the user's text.
"""

import functools
from collections.abc import Sequence
from typing import Any

import jinja2

from tinsmith.backends.interface import Measurement
from tinsmith.ir import Origin
from tinsmith.quantize.scoring import LEAST_GOOD_SQNR_DB
from tinsmith.report import charts, text
from tinsmith.report.figures import Figures
from tinsmith.verify.losses import lossiest

_TOP_ROWS = 10


def fragment(report: Figures) -> str:
    """Returns the summary as an HTML table."""
    return _render("summary.html", report=report, facts=text.facts(report))


def document(title: str, report: Figures, measurement: Measurement | None) -> str:
    """Returns the whole page: the verdict, then memory, error and cost by layer, then regions."""
    costs = text.measured(measurement) if measurement else []
    least_db = LEAST_GOOD_SQNR_DB if report.min_sqnr_db is None else report.min_sqnr_db
    total = sum(map(text.cost_of, costs))
    return _render(
        "report.html",
        title=title,
        report=report,
        measurement=measurement,
        least_db=least_db,
        arena=charts.arena(report),
        at_peak=_at_peak(report),
        errors=charts.errors(report.layers, least_db),
        costs=charts.costs(costs),
        lossiest=lossiest(report.layers, _TOP_ROWS),
        costliest=sorted(costs, key=text.cost_of, reverse=True) if total else (),
        total_cost=total,
        left_out=measurement and text.left_out(measurement),
        top_rows=_TOP_ROWS,
    )


def _at_peak(report: Figures) -> list[tuple[int, Origin, Origin]]:
    """Lists the buffers in use at the peak, largest first, each with its first and last layer."""
    peak, origins = report.peak_step, [step.origin for step in report.steps]
    live = (b for b in report.blocks if peak is not None and b.first <= peak <= b.last)
    return [
        (block.size, origins[max(block.first, 0)], origins[min(block.last, len(origins) - 1)])
        for block in sorted(live, key=lambda block: -block.size)
    ]


def _render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(values)


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    formats: Sequence[Any] = (
        text.cost_of,
        text.cost_text,
        text.decibels,
        text.duration,
        text.name_of,
        text.operators,
        text.size,
        text.source_of,
    )
    environment.filters.update({function.__name__: function for function in formats})
    return environment
