"""Every form of the same data gives the same samples, or a message that names the cause."""

import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch
from torch.utils.data import DataLoader, TensorDataset

from tinsmith.data.samples import batches, samples
from tinsmith.errors import InputError
from tinsmith.ir import DType
from tinsmith.ir.signature import Signature
from tinsmith.ir.structure import Container, Group, Port


def signature(*ports):
    names = tuple(port.name for port in ports)
    return Signature(Group(Container.TUPLE, names, ports), len(ports), ports[0])


ONE = signature(Port("x", DType.FLOAT32, (2, 3, 4, 5)))
TWO = signature(Port("ids", DType.INT64, (1, 7)), Port("mask", DType.BOOL, (1, 7)))
X = np.random.default_rng(0).standard_normal((12, 3, 4, 5), np.float32)
LABELS = np.arange(12)
IDS, MASK = np.arange(21).reshape(3, 7), np.arange(21).reshape(3, 7) % 2 == 0


def saved(name, write):
    def make(folder):
        with (folder / name).open("wb") as file:
            write(file)
        return folder / name

    return make


def folder_of_rows(folder):
    for index, row in enumerate(X):
        np.save(folder / f"clip {index}.npy", row)
    for stray in ("._clip 1.npy", "notes.txt", "plot.png"):
        (folder / stray).write_text("stray")
    return folder


def loader(batch_size):
    return DataLoader(TensorDataset(torch.from_numpy(X), torch.from_numpy(LABELS)), batch_size)


FORMS_OF_ONE = {
    "tuples": lambda _: [(torch.from_numpy(x),) for x in X.reshape(6, 2, 3, 4, 5)],
    "generator of rows": lambda _: (row for row in X),
    "one tensor": lambda _: torch.from_numpy(X).requires_grad_(),
    "tensor and labels": lambda _: (X, LABELS),
    "loader": lambda _: loader(5),
    "uncollated": lambda _: [(tuple(rows), ({}, {}, {})) for rows in np.split(X, 4)],
    "data set": lambda _: loader(1).dataset,
    "dicts with labels": lambda _: [{"x": row, "label": 3} for row in X],
    "rows": saved("données 1.NPY", lambda f: np.save(f, X)),
    "batches": saved("a.npy", lambda f: np.save(f, X.reshape(6, 2, 3, 4, 5))),
    "float64": saved("a.npy", lambda f: np.save(f, X.astype(np.float64))),
    "big-endian": saved("a.npy", lambda f: np.save(f, X.astype(">f4"))),
    "Fortran": saved("a.npy", lambda f: np.save(f, np.asfortranarray(X))),
    "named": saved("a.npz", lambda f: np.savez(f, other=X + 1, x=X)),
    "by position": saved("a.npz", lambda f: np.savez_compressed(f, X, LABELS)),
    "misnamed": saved("a.npz", lambda f: np.savez(f, y=LABELS, images=X)),
    "wrong suffix": saved("a.npy", lambda f: np.savez(f, X)),
    "safetensors": saved("a.safetensors", lambda f: f.write(safetensors.numpy.save({"x": X}))),
    "pt": saved("a.pt", lambda f: torch.save(torch.from_numpy(X), f)),
    "pt list": saved("a.pt", lambda f: torch.save(list(torch.from_numpy(X).split(3)), f)),
    "pt with labels": saved("a.pt", lambda f: torch.save(loader(1).dataset.tensors, f)),
    "pt list with labels": saved("a.pt", lambda f: torch.save([*loader(1).dataset.tensors], f)),
    "folder": folder_of_rows,
}
FORMS_OF_TWO = {
    "tuples": lambda _: list(zip(IDS[:, None], MASK[:, None], strict=True)),
    "one tuple": lambda _: (IDS, MASK),
    "with labels": lambda _: [(IDS, MASK, LABELS[:3])],
    "dict and labels": lambda _: [({"mask": MASK, "ids": IDS}, LABELS[:3])],
    "tuple and labels": lambda _: [[[IDS, MASK], LABELS[:3]]],
    "other widths": lambda _: {"mask": MASK.astype(np.int64), "ids": IDS.astype(">i4")},
    "by position": saved("a.npz", lambda f: np.savez(f, IDS, MASK)),
}


@pytest.mark.parametrize("form", FORMS_OF_ONE)
def test_one_input(form, tmp_path):
    found = np.stack([x for (x,) in samples(FORMS_OF_ONE[form](tmp_path), ONE)])
    np.testing.assert_array_equal(found, X.reshape(6, 2, 3, 4, 5), strict=True)


@pytest.mark.parametrize("form", FORMS_OF_TWO)
def test_two_inputs(form, tmp_path):
    ids, mask = map(np.concatenate, zip(*samples(FORMS_OF_TWO[form](tmp_path), TWO), strict=True))
    np.testing.assert_array_equal(ids, IDS, strict=True)
    np.testing.assert_array_equal(mask, MASK, strict=True)


def test_labels_are_told_from_rows_of_the_same_length():
    rows, takes = np.eye(12, dtype=np.float32), signature(Port("x", DType.FLOAT32, (1, 12)))
    for data in ((rows, LABELS), {"rows": rows, "labels": LABELS}):
        np.testing.assert_array_equal(np.concatenate([x for (x,) in samples(data, takes)]), rows)


@pytest.mark.parametrize("save", [torch.save, safetensors.torch.save_file])
def test_bfloat16_is_widened(save, tmp_path):
    narrow = torch.from_numpy(X[:2]).bfloat16()
    save({"x": narrow}, tmp_path / "data")
    ((found,),) = samples(tmp_path / "data", ONE)
    np.testing.assert_array_equal(found, narrow.float().numpy(), strict=True)


def test_a_short_last_batch_is_filled_and_says_so():
    (_, whole), ((last,), rows) = batches(X[:3], ONE)
    assert (whole, rows) == (None, 1)
    np.testing.assert_array_equal(last, X[[2, 2]])


def cut(name, write):
    def make(folder):
        path = saved(name, write)(folder)
        path.write_bytes(path.read_bytes()[:-40])
        return path

    return make


@pytest.mark.parametrize(
    ("make", "takes", "message"),
    [
        (lambda _: [], ONE, "empty"),
        (lambda _: X[:0], ONE, "empty"),
        (lambda _: 3, ONE, "expected a path"),
        (lambda _: [X[:2], X[:2, :2]], ONE, r"sample 1: input x: .* got \(2, 2, 4, 5\)"),
        (lambda _: X.transpose(0, 2, 3, 1), ONE, "channels-last"),
        (lambda _: X.astype(np.uint8), ONE, "got uint8\n  Scale it"),
        (lambda _: X.astype(np.float64) * 1e300, ONE, "is no float32"),
        (lambda _: {"train": X, "test": X}, ONE, "cannot tell which"),
        (saved("a.npz", lambda f: np.savez(f, *X)), ONE, "which of 12 arrays"),
        (lambda _: dict(enumerate(X)), ONE, "If they are samples"),
        (lambda _: {"input_0": X, "input_1": X}, ONE, "If they are samples"),
        (lambda _: {"a": IDS, "b": MASK}, TWO, r"Name them \['ids', 'mask'\]"),
        (lambda _: (IDS + 0.5, MASK), TWO, "0.5 is no int64"),
        (lambda _: (IDS, MASK[:2]), TWO, r"got \(2, 7\)"),
        (lambda _: [(IDS,)], TWO, "expected 2 inputs"),
        (lambda folder: folder / "absent.npy", ONE, "No such file"),
        (lambda folder: folder, ONE, "holds no data"),
        (saved("a.xls", lambda f: f.write(b"1,2")), ONE, "no known format"),
        (saved("a.npy", lambda f: np.save(f, np.array([{}]))), ONE, "Python objects"),
        (saved("a.pt", lambda f: torch.save(torch.nn.ReLU(), f)), ONE, "could run code"),
        (cut("a.npy", lambda f: np.save(f, X)), ONE, "cut off"),
        (cut("a.npz", lambda f: np.savez(f, X)), ONE, "cut off"),
        (cut("a.pt", lambda f: torch.save(torch.ones(3), f)), ONE, "cut off"),
        (cut("a.safetensors", lambda f: f.write(safetensors.numpy.save({"x": X}))), ONE, "cut off"),
    ],
)
def test_bad_data_is_named(make, takes, message, tmp_path):
    with pytest.raises(InputError, match=message):
        list(samples(make(tmp_path), takes))
