"""Formats plain text for a terminal: aligned tables, and names made safe to print."""

from collections.abc import Sequence


def table(rows: Sequence[Sequence[str]], right: Sequence[int] = (), indent: int = 0) -> str:
    """Aligns the rows in columns. The columns listed in `right` are aligned to the right."""
    cells = [[printable(cell).replace("\n", " ") for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = (
        "  ".join(
            cell.rjust(widths[i]) if i in right else cell.ljust(widths[i])
            for i, cell in enumerate(row)
        )
        for row in cells
    )
    return "\n".join(" " * indent + line.rstrip() for line in lines)


def printable(text: str) -> str:
    """Escapes control characters, since names from a file must not drive the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)
