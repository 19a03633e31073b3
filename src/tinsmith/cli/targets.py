"""Implements `tinsmith targets`, which lists the targets and what to install for each."""

from tinsmith.cli import options
from tinsmith.cli.output import show
from tinsmith.report.terminal import table


def targets(as_json: options.Json = False) -> None:
    """List the targets, and what to install for each.

    \b
    Example:
      tinsmith targets --json
    """
    from tinsmith.backends.availability import survey

    found = survey()
    rows = [(entry.name, entry.status, entry.description) for entry in found]
    commands = dict.fromkeys(command for entry in found for command in entry.install)
    advice = "".join(f"\n  {command}" for command in commands)
    listing = table([("target", "here", "description"), *rows])
    show(listing + (f"\n\nTo install what is missing:{advice}" if advice else ""), found, as_json)
