import io
import sys

from tinsmith.progress import progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


def shown_on(stream, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", stream)
    with progress() as show:
        show("calibrating [red]", 3, 7)
        with progress() as inner:
            inner("building")
    return stream.getvalue()


def test_a_terminal_gets_the_outermost_step(monkeypatch):
    shown = shown_on(Terminal(), monkeypatch)
    assert "Calibrating [red] 3 of 7" in shown
    assert "uilding" not in shown


def test_a_log_gets_nothing(monkeypatch):
    assert shown_on(io.StringIO(), monkeypatch) == ""
