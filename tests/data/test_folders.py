import numpy as np
import pytest
from PIL import Image

from tests.data.test_samples import signature
from tinsmith import ImageFolder, InputError
from tinsmith.data.samples import samples
from tinsmith.ir import DType
from tinsmith.ir.structure import Port

COLOUR = [Port("x", DType.FLOAT32, (1, 3, 4, 6))]
PIXELS = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)
EXIF_ORIENTATION = 0x0112


def read(folder, ports=COLOUR, mean=0, std=1, size=None):
    return [array for _, array in ImageFolder(folder, mean, std, size).items(ports)]


def test_every_form_of_a_picture_gives_the_same_pixels(tmp_path):
    picture = Image.fromarray(PIXELS)
    (tmp_path / "chat noir é").mkdir()
    picture.save(tmp_path / "chat noir é" / "nested.png")
    picture.save(tmp_path / "UPPER.BMP")
    picture.convert("RGBA").save(tmp_path / "alpha.png")
    picture.quantize(24).save(tmp_path / "palette.gif")
    exif = Image.Exif()
    exif[EXIF_ORIENTATION] = 6
    picture.rotate(90, expand=True).save(tmp_path / "turned.png", exif=exif)
    for stray in ("._alpha.png", "Thumbs.db", "labels.txt"):
        (tmp_path / stray).write_text("stray")
    mean, std = np.array([0.4, 0.5, 0.6]), np.array([0.2, 0.25, 0.3])
    expected = ((PIXELS / 255 - mean) / std).transpose(2, 0, 1)
    np.testing.assert_allclose(read(tmp_path, mean=mean, std=std), [expected] * 5, atol=1e-6)


@pytest.mark.parametrize("channels", [1, 3])
def test_grey_pictures_of_8_and_16_bits(tmp_path, channels):
    grey = PIXELS[..., 0]
    Image.fromarray(grey).save(tmp_path / "8.png")
    Image.fromarray(grey.astype(np.uint16) * 257).save(tmp_path / "16.png")
    found = read(tmp_path, [Port("x", DType.FLOAT32, (1, channels, 4, 6))])
    np.testing.assert_allclose(found, np.broadcast_to(grey / 255, (2, channels, 4, 6)), atol=1e-6)


def test_a_larger_size_crops_the_centre(tmp_path):
    Image.fromarray(np.pad(PIXELS, ((2, 2), (3, 3), (0, 0)))).save(tmp_path / "framed.png")
    np.testing.assert_allclose(
        read(tmp_path, size=8)[0] * 255, PIXELS.transpose(2, 0, 1), atol=1e-4
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mean": 127.5, "std": 127.5}, "Divide"),
        ({"std": 0}, "above"),
        ({"mean": (0.5, 0.5)}, "each of 3 channels"),
        ({"size": 3}, "below the input's"),
        ({"ports": [Port("x", DType.FLOAT32, (1, 10))]}, "one input of"),
    ],
)
def test_wrong_settings_are_named(tmp_path, options, message):
    Image.fromarray(PIXELS).save(tmp_path / "a.png")
    with pytest.raises(InputError, match=message):
        read(tmp_path, **options)


def test_a_damaged_picture_and_missing_statistics_are_named(tmp_path):
    (tmp_path / "cut.jpg").write_bytes(b"\xff\xd8\xff")
    with pytest.raises(InputError, match=r"cut\.jpg"):
        read(tmp_path)
    (tmp_path / "other.jpg").touch()
    np.save(tmp_path / "labels.npy", [3, 7])
    for path in (tmp_path, tmp_path / "cut.jpg"):
        with pytest.raises(InputError, match="--mean and --std"):
            list(samples(path, signature(*COLOUR)))


def test_pictures_feed_bytes_and_channels_last_inputs(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "a.png")
    camera = Port("x", DType.UINT8, (1, 4, 6, 3))
    ((frame,),) = samples(tmp_path, signature(camera))
    assert frame.dtype == np.uint8 and np.array_equal(frame, [PIXELS])
    (floats,) = read(tmp_path, [Port("x", DType.FLOAT32, (1, 4, 6, 3))], (0.1, 0.2, 0.3), 0.5)
    np.testing.assert_allclose(floats, (PIXELS / 255 - (0.1, 0.2, 0.3)) / 0.5, atol=1e-6)
    with pytest.raises(InputError, match="takes bytes"):
        read(tmp_path, [camera], 0.5, 0.5)


def test_12_bits_in_a_16_bit_picture_are_not_read_as_black_in_silence(tmp_path):
    Image.fromarray(PIXELS[..., 0].astype(np.uint16) * 16).save(tmp_path / "a.png")
    with pytest.warns(UserWarning, match="12 or 14 bits"):
        read(tmp_path)
