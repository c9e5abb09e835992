import io
import zipfile

import numpy as np
import pytest
from dumps.builders import NUMPY_DTYPES, arrays, check_reads_or_refuses, damaged, npy_bytes, ramp, same, write
from hypothesis import given, settings
from hypothesis import strategies as st

from npuverify.core.errors import InputError
from npuverify.core.source import FileSource
from npuverify.core.tensor import Spec
from npuverify.dumps import as_tensor, read_entries


def with_header(text, payload=b""):
    return b"\x93NUMPY\1\0" + len(text).to_bytes(2, "little") + text.encode() + payload


def npz_bytes(compression):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr(zipfile.ZipInfo("a.npy"), npy_bytes(ramp((2, 3))), compression)
    return buffer.getvalue()


@given(arrays(NUMPY_DTYPES), st.sampled_from("CF"), st.booleans(), st.sampled_from([(1, 0), (2, 0), (3, 0)]))
def test_round_trip_in_any_order_and_endianness(tmp_path, array, order, swap, version):
    stored = np.array(array.byteswap().view(array.dtype.newbyteorder()) if swap else array, order=order)
    with (tmp_path / "a.npy").open("wb") as file:
        np.lib.format.write_array(file, stored, version)
    np.savez_compressed(tmp_path / "a.npz", a=stored)
    for name in ("a.npy", "a.npz"):
        (entry,) = read_entries(tmp_path / name)
        assert entry.name == "a" and entry.typed and same(entry.data, array)


def test_plain_file_streams(tmp_path):
    (entry,) = read_entries(write(tmp_path / "a.npy", npy_bytes(ramp((2, 3)))))
    assert isinstance(as_tensor(entry, Spec("float32", (6,))), FileSource)
    assert entry.label == str(tmp_path / "a.npy")


def test_a_header_from_python_2_is_read_without_a_warning(tmp_path, recwarn):
    content = with_header("{'descr': '<f4', 'fortran_order': False, 'shape': (2L, 3L)}", ramp((2, 3)).tobytes())
    assert same(read_entries(write(tmp_path / "a.npy", content))[0].data, ramp((2, 3))) and not recwarn


def test_only_the_header_can_say_float8(tmp_path):
    array = np.frombuffer(b"'descr': '<f1'", np.uint8)
    assert same(read_entries(write(tmp_path / "a.npy", npy_bytes(array)))[0].data, array)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(("stem", "typed"), [("a", False), ("a_bfloat16", True), ("a_bfloat16__shape_2x3", True)])
def test_bfloat16_saved_as_void(tmp_path, stem, typed, order):
    array = ramp((2, 3), "bfloat16")
    (entry,) = read_entries(write(tmp_path / f"{stem}.npy", npy_bytes(np.array(array, order=order))))
    assert (entry.name, entry.typed) == ("a", typed)
    assert same(as_tensor(entry, Spec("bfloat16", (2, 3))), array)
    with pytest.raises(InputError, match="permuted"):
        as_tensor(entry, Spec("bfloat16", (3, 2)))
    with pytest.raises(InputError, match=r"bfloat16.*but float16 is expected"):
        as_tensor(entry, Spec("float16", (2, 3)))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (bytes(64), "not a .npy file"),
        (npy_bytes(ramp(4))[:-1], "has 143 bytes.*takes 144"),
        (npy_bytes(ramp(4)) * 2, "appended"),
        (npy_bytes(np.array([{}], object)), r"dtype '\|O' is not supported"),
        (npy_bytes(np.zeros(2, "U2")), "dtype '<U2' is not supported"),
        (npy_bytes(np.zeros(2, "f4,i4")), r"dtype \[\('f0', '<f4'\).* is not supported"),
        (with_header("{'descr': '<f3', 'fortran_order': False, 'shape': (1,)}", b"a"), "not a valid dtype.*'<f3'"),
        (with_header("{'descr': '<f4', 'fortran_order': False, 'shape': (-1, -1)}", bytes(4)), "negative extent"),
        (with_header("{'descr': '<f4', 'fortran_order': False, 'shape': (print(),)}"), "cannot be read as .npy"),
        (npy_bytes(ramp(4))[:40], "cannot be read as .npy"),
        (with_header("{'descr': '<f4', 'fortran_order': True, 'shape': (1000000000000,)}"), "cut short"),
        (with_header("{'descr': '<f4', 'fortran_order': False, 'shape': (0, 99999999999999999999)}"), "larger than"),
        (with_header("{'descr': '<f4', 'fortran_order': False, 'shape': (" + "1," * 99 + ")}"), "99 axes"),
        (b"\x93NUMPY\2\0\xff\xff\xff\xff", "header of up to 10,000 bytes.*4294967295"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read_entries(write(tmp_path / "a.npy", content))


def test_npz_refuses_only_the_pickled_member(tmp_path):
    np.savez(tmp_path / "a.npz", notes=np.array([{}], object), out=ramp(3))
    notes, out = read_entries(tmp_path / "a.npz")
    assert out.label == f"{tmp_path / 'a.npz'}:out" and same(out.data, ramp(3))
    with pytest.raises(InputError, match=r"a\.npz:notes: dtype"):
        notes.data.load()


def test_npz_checksum_is_checked(tmp_path):
    np.savez(path := tmp_path / "a.npz", a=ramp(5000))
    write(path, path.read_bytes().replace(np.float32(4000).tobytes(), bytes(4)))
    with pytest.raises(InputError, match="CRC"):
        read_entries(path)[0].data.load()


def test_npz_member_that_claims_too_much(tmp_path):
    content = bytearray(npz_bytes(zipfile.ZIP_DEFLATED))
    at = content.index(b"PK\1\2") + 24  # the uncompressed size in the directory
    content[at : at + 4] = (1 << 31).to_bytes(4, "little")
    with pytest.raises(InputError, match="claims 2,147,483,648 bytes"):
        read_entries(write(tmp_path / "a.npz", bytes(content)))[0].data.load()


@settings(max_examples=200)
@given(st.binary() | damaged(npy_bytes(ramp((2, 3)))) | damaged(npy_bytes(ramp((2, 3), ">i2").T)))
def test_fuzz_npy(tmp_path, content):
    check_reads_or_refuses(write(tmp_path / "a.npy", content))


@settings(max_examples=200)
@given(st.binary() | damaged(npz_bytes(zipfile.ZIP_STORED)) | damaged(npz_bytes(zipfile.ZIP_DEFLATED)))
def test_fuzz_npz(tmp_path, content):
    check_reads_or_refuses(write(tmp_path / "a.npz", content))
