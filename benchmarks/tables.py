"""Markdown tables for the benchmarks' reports."""

from collections.abc import Sequence


def table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    """Empty if there are no rows."""
    lines = [header, ["---"] * len(header), *rows] if rows else []
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def figure(number: float | None, digits: int = 2) -> str:
    return "" if number is None else f"{number:,.{digits}f}"
