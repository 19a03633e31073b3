"""Writes the C loop that generates tokens with an exported language model."""

from collections.abc import Sequence
from importlib.resources import files

import jinja2


def generation_header(
    name: str,
    chunk: int,
    single_steps: int,
    vocabulary: int,
    max_tokens: int,
    end_tokens: Sequence[int],
    separate_state: bool,
) -> str:
    text = files(__package__).joinpath("generate.h.jinja").read_text()
    template: jinja2.Template = jinja2.Template(
        text, keep_trailing_newline=True, undefined=jinja2.StrictUndefined
    )
    return template.render(
        name=name,
        NAME=name.upper(),
        chunk=chunk,
        single_steps=single_steps,
        vocabulary=vocabulary,
        max_tokens=int(max_tokens),
        is_end=" || ".join(f"best == {int(token)}" for token in end_tokens),
        state=", state" * separate_state,
        state_parameter=", void *state" * separate_state,
    )
