"""Assembles the command line. Each command imports what it needs late, so `--help` is quick."""

import io
import signal
import sys
import warnings
from typing import Annotated

import typer

from tinsmith.cli import checking, compiling, demo, generating, running, sweep, targets, tile
from tinsmith.errors import Error
from tinsmith.report.terminal import printable

app = typer.Typer(
    help="Compile a model ahead of time for a small device, and check the result.",
    epilog="Start with: tinsmith demo",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    compiling.compile,
    running.run,
    checking.verify,
    checking.inspect,
    running.profile,
    compiling.export,
    generating.generate,
    sweep.sweep,
    targets.targets,
    demo.demo,
):
    app.command()(command)
app.add_typer(tile.app, name="tile")


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"tinsmith {version('tinsmith')}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    warnings.formatwarning = lambda message, *where: printable(f"Warning: {message}\n")


def main() -> None:
    """Exits with 1 for an error or a failed check, 2 for bad usage and 130 for an interrupt."""
    # Unwinding removes half-written files and stops compilers, which dying at once would not.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="tinsmith")
    except (Error, MemoryError, OSError) as error:
        print(printable(f"{type(error).__name__}: {error}"), file=sys.stderr)
        sys.exit(1)
