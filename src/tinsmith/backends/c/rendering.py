"""Fills in the templates of exported files, and keeps users' text harmless inside them."""

import functools
import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import jinja2


def comment(text: str) -> str:
    """Returns the text without anything that could end, nest or continue a C comment."""
    printable = re.sub(r"[^ -~]|\\", "_", text)
    return re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", printable)


def render(template: str, name: str, **context: object) -> bytes:
    """Renders a file of `templates/`, which sees the export's name as `name` and as `NAME`."""
    found = _environment().get_template(f"{template}.jinja")
    return found.render(context, name=name, NAME=name.upper()).encode()


@functools.cache
def _environment() -> "jinja2.Environment":
    import jinja2  # Loading a program from the build cache renders nothing.

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        trim_blocks=True,
        keep_trailing_newline=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters["comment"] = comment
    return environment
