"""Collects everything that cannot be imported, so that the user sees it all in one error."""

from tinsmith.errors import UnsupportedError
from tinsmith.ir import Origin

_MOST_PLACES = 8


class Refusals:
    """Groups the places in a model by the reason for which each was refused."""

    def __init__(self) -> None:
        self._places: dict[str, dict[str, None]] = {}

    def add(self, error: UnsupportedError, place: Origin | str) -> None:
        """Notes an error whose first line is the reason, and whose other lines are advice."""
        self._places.setdefault(str(error), {})[str(place)] = None

    def raise_if_any(self, heading: str = "") -> None:
        """Raises one error with a paragraph for each reason, under the heading if there is one."""
        if self._places:
            paragraphs = (explain(message, *places) for message, places in self._places.items())
            raise UnsupportedError("\n".join(filter(None, (heading, *paragraphs))))


def explain(message: str, *places: Origin | str) -> str:
    """Returns the message with the places between its first line, the reason, and its advice."""
    reason, *advice = message.splitlines()
    lines = [f"in {place}" for place in places[:_MOST_PLACES]]
    if len(places) > _MOST_PLACES:
        lines.append(f"and in {len(places) - _MOST_PLACES} more places")
    return "\n  ".join([reason, *lines, *advice])
