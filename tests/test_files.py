import errno
from pathlib import Path

import pytest

from tinsmith.errors import InputError
from tinsmith.files import replacing, write_file, write_folder


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_an_interrupt_keeps_the_earlier_file(tmp_path):
    write_file(tmp_path / "modèle 1.tin", b"old")
    with pytest.raises(KeyboardInterrupt), replacing(tmp_path / "modèle 1.tin") as draft:
        draft.write_bytes(b"half")
        raise KeyboardInterrupt
    assert contents(tmp_path) == {"modèle 1.tin": b"old"}


def test_a_folder_keeps_its_other_files(tmp_path):
    write_folder(tmp_path / "out", {"a.c": b"1", "main.c": b"mine"})
    write_folder(tmp_path / "out", {"a.c": b"2", "b.c": b"3"})
    assert contents(tmp_path / "out") == {"a.c": b"2", "b.c": b"3", "main.c": b"mine"}


def test_a_full_disk_keeps_the_earlier_folder(tmp_path, monkeypatch):
    write_folder(tmp_path, {"a.c": b"old", "b.c": b"old"})
    write_bytes = Path.write_bytes

    def fill_up(path, content):
        if path.name == "b.c":
            raise OSError(errno.ENOSPC, "No space left on device")
        write_bytes(path, content)

    monkeypatch.setattr(Path, "write_bytes", fill_up)
    with pytest.raises(InputError, match="No space left"):
        write_folder(tmp_path, {"a.c": b"new", "b.c": b"new"})
    assert contents(tmp_path) == {"a.c": b"old", "b.c": b"old"}


def test_a_destination_of_the_wrong_kind_is_refused(tmp_path):
    write_file(tmp_path / "file", "text")
    with pytest.raises(InputError, match="not a file"):
        write_file(tmp_path, b"")
    with pytest.raises(InputError, match="not a folder"):
        write_folder(tmp_path / "file", {})
