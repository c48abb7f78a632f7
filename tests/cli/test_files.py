"""`kiln run` reads .npy and .png files as other programs write them, and never leaves a partial one."""

import io
import json

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

PIXELS = np.random.default_rng(0).integers(0, 256, (5, 7, 4), np.uint8)
MATRIX = np.arange(12, dtype=np.float32).reshape(3, 4)


@pytest.fixture
def copy(command, tmp_path):
    (tmp_path / "copy.kiln").write_text("def copy(x: T[D...]) -> (y: T[D...]) { y[d...] = x[d...] }")

    def run(source, target, *flags, **expectations):
        return command("run", "copy.kiln", "--in", f"x={source}", "--out", f"y={target}", *flags, **expectations)

    return run


def saved(save, *arguments, **keywords):
    file = io.BytesIO()
    save(file, *arguments, **keywords)
    return file.getvalue()


@pytest.mark.parametrize(
    ("array", "version"),
    [
        *[(MATRIX.astype(code), None) for code in ("f2", "f8", "i1", "u2", "i4", "?", ">f4", ">i2", ">f8")],
        *[(MATRIX, (major, 0)) for major in (1, 2, 3)],
        (np.asfortranarray(PIXELS), None),
        (np.array([2**64 - 1, 2**53 + 1], np.uint64), None),
        (np.array(2.5), None),
        (np.zeros((3, 0), np.float32), None),
    ],
    ids=lambda value: f"{value.dtype.str}{value.shape}" if isinstance(value, np.ndarray) else str(value),
)
def test_npy_round_trip(array, version, copy, tmp_path):
    (tmp_path / "x.npy").write_bytes(saved(np.lib.format.write_array, array, version))
    copy("x.npy", "y.npy")
    assert_array_equal(np.load(tmp_path / "y.npy"), array.astype(array.dtype.newbyteorder("=")), strict=True)


def test_bf16_travels_as_f32(copy, tmp_path):
    np.save(tmp_path / "x.npy", np.array([1 + 2**-8, 1 + 3 * 2**-8, np.nan, -np.inf], np.float32))
    copy("x.npy", "y.npy", "--tensor", "x=bf16")
    assert_array_equal(np.load(tmp_path / "y.npy"), np.array([1, 1 + 2**-6, np.nan, -np.inf], np.float32), strict=True)


def test_data_is_placed_in_the_layouts_of_the_spec(command, tmp_path):
    tensors = {"x": {"strides": [-9, 2], "offset": 1}, "y": {"order": [1, 0]}}
    (tmp_path / "spec.json").write_text(json.dumps({"op": "matrix_band", "params": {"upper": 0}, "tensors": tensors}))
    np.save(tmp_path / "x.npy", MATRIX)
    command("run", "spec.json", "--in", "x=x.npy", "--out", "y=y.npy")
    assert_array_equal(np.load(tmp_path / "y.npy"), np.tril(MATRIX))


@pytest.mark.parametrize(
    ("mode", "read_as"), [("L", "L"), ("LA", "LA"), ("RGB", "RGB"), ("RGBA", "RGBA"), ("P", "RGB"), ("1", "L")]
)
def test_png_round_trip(mode, read_as, copy, tmp_path):
    image = Image.fromarray(PIXELS if "A" in mode else PIXELS[..., :3]).convert(mode)
    image.save(tmp_path / "x.PNG")
    copy("x.PNG", "y.png")
    assert_array_equal(Image.open(tmp_path / "y.png"), image.convert(read_as))


def test_a_png_of_16_bits_is_scaled(copy, tmp_path):
    Image.fromarray(PIXELS[..., 0].astype(np.uint16) * 257).save(tmp_path / "x.png")
    copy("x.png", "y.npy")
    assert_array_equal(np.load(tmp_path / "y.npy"), PIXELS[..., :1], strict=True)


NPY = saved(np.save, MATRIX)
PNG = saved(Image.fromarray(PIXELS).save, "png")


@pytest.mark.parametrize(
    ("name", "contents", "cause"),
    [
        ("x.npy", b"", "not a .npy file"),
        ("x.npy", NPY[:40], "ends within its header"),
        ("x.npy", NPY[:-1], "47 bytes of data, but f32[3, 4] takes 48"),
        ("x.npy", NPY.replace(b"(3, 4), }" + b" " * 12, b"(3, 4000000000000), }"), "48 bytes of data"),
        ("x.npy", NPY.replace(b"NUMPY\x01", b"NUMPY\x04"), "version 4"),
        ("x.npy", saved(np.save, MATRIX.astype(np.complex64)), "'<c8'"),
        ("x.npy", saved(np.save, np.zeros(2, [("a", "f4")])), "records"),
        ("x.npy", saved(np.save, np.zeros([1] * 17)), "more than 16 dimensions"),
        ("x.npy", saved(np.savez, MATRIX), ".npz archive"),
        ("x.png", PNG[:-40], "damaged PNG"),
        ("x.png", saved(Image.fromarray(PIXELS[..., :3]).save, "jpeg"), "JPEG"),
        ("x.csv", b"1,2", "must end in .npy or .png"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_with_its_fault(name, contents, cause, copy, tmp_path):
    (tmp_path / name).write_bytes(contents)
    message = copy(name, "y.npy", status=2).stderr
    assert name in message
    assert cause in message
    assert not (tmp_path / "y.npy").exists()


@pytest.mark.parametrize(
    ("second", "cause"), [("missing/b.npy", "No such file"), ("b.png", "u8[H, W]"), ("a.npy", "two outputs")]
)
def test_a_failed_run_touches_no_file(second, cause, command, tmp_path):
    (tmp_path / "two.kiln").write_text("def two() -> (a: f32[2], b: f32[2]) { a[i] = i  b[i] = -i }")
    (tmp_path / "a.npy").write_text("precious")
    assert cause in command("run", "two.kiln", "--out", "a=a.npy", "--out", f"b={second}", status=2).stderr
    assert (tmp_path / "a.npy").read_text() == "precious"
    assert sorted(file.name for file in tmp_path.iterdir()) == ["a.npy", "two.kiln"]


def test_an_output_is_written_through_a_link(copy, tmp_path):
    np.save(tmp_path / "x.npy", MATRIX)
    (tmp_path / "real.npy").touch(0o600)
    (tmp_path / "y.npy").symlink_to("real.npy")
    copy("x.npy", "y.npy")
    assert_array_equal(np.load(tmp_path / "real.npy"), MATRIX)
    assert (tmp_path / "real.npy").stat().st_mode & 0o777 == 0o600


def test_a_palette_keeps_its_transparency(copy, tmp_path):
    image = Image.fromarray(PIXELS).quantize(8)
    image.save(tmp_path / "x.png")
    copy("x.png", "y.npy")
    assert_array_equal(np.load(tmp_path / "y.npy"), image.convert("RGBA"))


def test_paths_may_have_spaces_accents_and_any_other_sign(command, tmp_path):
    folder = tmp_path / "mes données */ a=b,\n[1]"
    folder.mkdir(parents=True)
    (folder / "é.kiln").write_text("def twice(x: T[M, N]) -> (y: T[M, N]) {\n\ty[i, j]\t= 2 * x[i, j] # é\n}", "utf-8")
    (folder / "é.json").write_text(json.dumps({"file": "é.kiln"}))
    np.save(folder / "é.npy", MATRIX)
    places = {"KILN_CACHE_DIR": str(folder / "cache"), "KILN_DUMP_DIR": str(folder / "dumps")}
    command("run", folder / "é.json", "--in", f"x={folder}/é.npy", "--out", f"y={folder}/ü.npy", **places)
    assert_array_equal(np.load(folder / "ü.npy"), 2 * MATRIX)
    (dump,) = (folder / "dumps").glob("twice-*/twice.cl")
    assert "données" not in dump.read_text()
