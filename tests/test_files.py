import errno
from concurrent.futures import ThreadPoolExecutor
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


def test_an_interrupt_never_mixes_two_versions_of_a_folder(tmp_path, monkeypatch):
    write_folder(tmp_path, {"a.c": b"old", "b.c": b"old"})
    replace = Path.replace

    def interrupted(path, destination):
        monkeypatch.undo()
        replace(path, destination)
        raise KeyboardInterrupt

    monkeypatch.setattr(Path, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        write_folder(tmp_path, {"a.c": b"new", "b.c": b"new"})
    assert contents(tmp_path) == {"a.c": b"new", "b.c": b"new"}


def test_writers_at_the_same_time_leave_one_version(tmp_path):
    versions = [{f"{i}.c": bytes([version]) for i in range(30)} for version in range(6)]
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda files: write_folder(tmp_path / "out", files), versions))
    assert contents(tmp_path / "out") in versions


def test_a_destination_of_the_wrong_kind_is_refused(tmp_path):
    write_file(tmp_path / "file", "text")
    with pytest.raises(InputError, match="not a file"):
        write_file(tmp_path, b"")
    with pytest.raises(InputError, match="file is no folder"):
        write_file(tmp_path / "file" / "below", b"")
    with pytest.raises(InputError, match="not a folder"):
        write_folder(tmp_path / "file", {})
