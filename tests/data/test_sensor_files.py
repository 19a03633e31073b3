"""Tables, JSON, recordings and raw bytes give the samples of a clean array, or name their fault."""

import json
import wave

import numpy as np
import pytest
import soundfile

from tests.data.test_samples import signature
from tinsmith import InputError
from tinsmith.data import text
from tinsmith.data.samples import samples
from tinsmith.ir import DType
from tinsmith.ir.structure import Port

X = np.array([[0.5, -1.25, 3], [2e-3, 40, -0.75], [7, 8.5, 9], [1, 2, 1000.125]], np.float32)
CLEAN = "0.5,-1.25,3\n2e-3,40,-0.75\n7,8.5,9\n1,2,1000.125\n"
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
LISTS = json.loads(f"[[{CLEAN.strip().replace(chr(10), '],[')}]]")


def read(path, content=None, shape=(1, 3), dtype=DType.FLOAT32):
    if content is not None:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return np.concatenate([x for (x,) in samples(path, signature(Port("x", dtype, shape)))])


def around(before, after=""):
    return "".join(f"{before}{line}{after}\n".format(i) for i, line in enumerate(CLEAN.split()))


def lines(values):
    return "".join(json.dumps(value) + "\n" for value in values)


FORMS = {
    "clean.csv": CLEAN,
    "UPPER.CSV": CLEAN.strip(),
    "header.csv": "x,y,z\n" + CLEAN,
    "title.csv": "Run 12; left wrist, 100 Hz\nRate,100\n\nx,y,z\n" + CLEAN,
    "padded title.csv": "Run 12,,\n,,\nx,y,z\n" + CLEAN + ",,\n",
    "settings.csv": "Rate,100,Hz\nx,y,z\n" + CLEAN,
    "comment.csv": "# made by a logger, 2 g\n" + CLEAN,
    "windows.csv": ("\ufeff" + CLEAN.replace("\n", "\r\n\r\n")),
    "mac.csv": CLEAN.replace("\n", "\r"),
    "latin.csv": ("T (°C),y,z\n" + CLEAN).encode("cp1252"),
    "unicode.txt": CLEAN.replace(",", "\t").encode("utf-16"),
    "european.csv": "Messung 1, links\nx;y;z\n" + EUROPEAN,
    "european.tsv": EUROPEAN.replace(";", "\t"),
    "quoted.csv": '"' + EUROPEAN.strip().replace(";", '","').replace("\n", '"\n"') + '"',
    "spaces.txt": " " + CLEAN.replace(",", "   "),
    "spaced.csv": CLEAN.replace(",", " , "),
    "spacer.csv": "x,,y,,z\n" + CLEAN.replace(",", ",,"),
    "trailing.csv": around("", ","),
    "labels.csv": around("2026-01-0{} 10:00,", ",walking"),
    "timestamps.csv": "Timestamp,x,y,z,label\n" + around("{}0,", ",1"),
    "pandas.csv": ",0,1,2\n" + around("{},"),
    "lists.json": "\ufeff" + json.dumps(LISTS, indent=2),
    "flat.json": json.dumps([number for row in LISTS for number in row]),
    "named.json": json.dumps({"rate": 100, "x": LISTS, "labels": ["a", "b", "a", "c"]}),
    "unnamed.json": json.dumps({"values": LISTS, "labels": [0, 1, 0, 2]}),
    "records.json": json.dumps([{"x": row, "label": 1} for row in LISTS]),
    "lists.JSONL": lines(LISTS).replace("\n", "\r\n\r\n"),
    "records.jsonl": lines({"features": row, "label": "a"} for row in LISTS),
    "flat.jsonl": lines({"t": 0, "a": a, "b": b, "c": c, "who": "a"} for a, b, c in LISTS),
    "raw.BIN": X.astype("<f4").tobytes(),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_samples(tmp_path, name):
    np.testing.assert_array_equal(read(tmp_path / name, FORMS[name]), X)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", CLEAN.replace(",40", ","), "row 2, column 2 has no value"),
        ("a.csv", CLEAN.replace(",3\n", ",\n"), "row 1, column 3 has no value"),
        ("a.csv", CLEAN.replace("0.5,", ",", 1), "row 1, column 1 has no value"),
        ("a.csv", CLEAN.replace("0.5,", "oops,", 1), "row 1, column 1 has 'oops'"),
        ("a.csv", "T\n\nx,y,z\n" + CLEAN.replace("8.5", "NaN"), "row 6, column 2 has 'NaN'"),
        ("a.csv", CLEAN + "total,of,all\n", "row 5, column 1 has 'total'"),
        ("a.csv", "x,y,z\nNaN,NaN,NaN\n" + CLEAN, "row 2, column 1"),
        ("a.csv", CLEAN.replace(",9", ""), "row 3, column 3 has no value"),
        ("a.csv", CLEAN.replace(",9", ",9,1"), "row 3 has 4 cells"),
        ("a.csv", around("", ",5 V"), "row 1, column 4 has '5 V'"),
        ("a.csv", CLEAN.replace("1000.125", '"1,000"'), "row 4 has '1,000'"),
        ("a.csv", CLEAN.replace("40", "4e999"), "row 2, column 2"),
        ("a.csv", around("", ",1"), "4 rows of 4 numbers do not fit"),
        ("a.csv", "1,5\n2,25\n3,75\n", "one number with a decimal comma, or two"),
        ("a.csv", "x,y,z\n", "no numbers"),
        ("a.csv", "", "empty"),
        ("a.json", "[[1,2,3],[4,null,6]]", "row 2, item 2 has null"),
        ("a.json", "[[1,2,3],[4,5]]", "row 2 has the shape"),
        ("a.json", "[[1.0,NaN,3.0]]", "row 1, item 2 has NaN"),
        ("a.json", "[" * 40 + "1" + "]" * 40, "nested"),
        ("a.json", "[" * 100_000, "nested"),
        ("a.jsonl", '[1,2,3]\n\n[4,"x",6]\n', 'row 3, item 2 has "x"'),
        ("a.jsonl", "[1,2,3]\n[4,5", "row 2 is no JSON"),
        ("a.jsonl", '{"a":1,"b":2,"c":3}\n{"a":1,"c":3}', "row 2, 'b' has null"),
        ("a.bin", bytes(13), "13 bytes"),
        ("a.wav", b"RIFF", "cannot read the recording"),
        ("a.npy", b"", "empty"),
        ("a.npy", b"\x93NUMPY\x01\x00\x08\x00{'descr'", "cut off"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_fault_is_named_with_its_file_and_row(tmp_path, name, content, message):
    with pytest.raises(InputError, match=f"{name}.*{message}|{message}.*{name}"):
        read(tmp_path / name, content)


def test_steps_in_time_are_cut_into_windows(tmp_path):
    path = tmp_path / "log.csv"
    np.testing.assert_array_equal(read(path, CLEAN, (1, 2, 3)), X.reshape(2, 2, 3))
    np.testing.assert_array_equal(read(path, CLEAN, (1, 3, 4)), [X.T])
    for column in ("level\n1,5\n2\n-3,25\n", "1,50\n2,00\n-3,25\n", "1.5\n2\n-3.25"):
        np.testing.assert_array_equal(read(path, column, (1, 1, 3)), [[[1.5, 2, -3.25]]])


def test_columns_and_keys_feed_several_inputs(tmp_path):
    takes = signature(Port("ids", DType.INT64, (1, 2)), Port("gain", DType.FLOAT32, (1, 1)))
    forms = {
        "a.csv": "7,8,2\n",
        "b.csv": "Gain,ids_0,ids_1\n2,7,8\n",
        "c.jsonl": '{"gain": 2, "ids": [7, 8]}',
        "d.bin": np.int64([7, 8]).tobytes() + np.float32(2).tobytes(),
    }
    for name, content in forms.items():
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        ((ids, gain),) = samples(tmp_path / name, takes)
        assert (ids.tolist(), gain.tolist(), gain.dtype) == ([[7, 8]], [[2]], np.float32)


@pytest.mark.parametrize("start", [b"PK\3\4", b"\x80\x02\0\0", b"\x08\x07\x12\0"])
def test_raw_bytes_may_start_like_another_format(tmp_path, start):
    assert read(tmp_path / "a.bin", start, (1, 4), DType.UINT8).tobytes() == start


SOUND = np.array([0, 0.5, -1, 0.25, -0.125, 0.75])


@pytest.mark.parametrize("subtype", ["PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT"])
@pytest.mark.parametrize("channels", [1, 2])
def test_recordings_are_scaled_and_filled_with_silence(tmp_path, subtype, channels):
    soundfile.write(
        tmp_path / "a.WAV", np.stack([SOUND] * channels, 1), 16000, subtype, None, "WAV"
    )
    np.testing.assert_allclose(read(tmp_path, shape=(1, 4)).ravel(), [*SOUND, 0, 0], atol=1e-6)


def test_channels_rates_and_lengths_of_recordings_are_checked(tmp_path):
    path, stereo = tmp_path / "a.wav", np.int16([[1, -2], [3, -4], [5, -32768]])
    with wave.open(str(path), "wb") as file:
        file.setparams((2, 2, 16000, 0, "NONE", ""))
        file.writeframes(stereo.astype("<i2").tobytes())
    np.testing.assert_array_equal(read(path, shape=(1, 2, 3)), [stereo.T / 32768])
    np.testing.assert_array_equal(read(path, shape=(1, 3, 2), dtype=DType.INT16), [stereo])
    with pytest.raises(InputError, match="2 different channels"):
        read(path, shape=(1, 6))
    soundfile.write(tmp_path / "b.wav", stereo, 8000)
    with pytest.raises(InputError, match=r"16,000 and .* 8,000"):
        read(tmp_path, shape=(1, 2, 3))
    with pytest.raises(InputError, match="cut off"):
        read(path, path.read_bytes()[:-4], (1, 2, 3))


def test_a_folder_is_read_as_one_kind_and_says_so(tmp_path):
    np.save(tmp_path / "data.npy", X)
    (tmp_path / "labels.csv").write_text("a\nb\n")
    with pytest.warns(UserWarning, match=r"leaves out labels\.csv"):
        np.testing.assert_array_equal(read(tmp_path), X)


def test_a_text_file_over_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "LARGEST_TEXT_BYTES", 8)
    with pytest.raises(InputError, match="may have 8"):
        read(tmp_path / "a.csv", CLEAN)
