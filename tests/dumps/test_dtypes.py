"""The types that NumPy lacks, in every format that can hold them."""

import h5py
import numpy as np
import pytest
from dumps.builders import CANN_NAME, cann_dump, cann_tensor, core_file, core_tensor, npy_bytes, same, write
from support import need

from npuverify.core.dtypes import DTYPES, dtype_of
from npuverify.core.errors import InputError
from npuverify.core.packing import from_device
from npuverify.core.tensor import Spec
from npuverify.dumps import as_tensor, loose_tensor, read_entries
from npuverify.dumps.loose import loose_pair

# Each type's number in an operator dump, and in a DumpTensor record.
NUMBERS = {
    "float8_e4m3fn": (35, 36),
    "float8_e5m2": (34, 35),
    "float8_e8m0": (36, 37),
    "hifloat8": (33, 34),
    "float4_e2m1": (39, 40),
    "int4": (28, 29),
}
EVERY_BYTE = np.arange(256, dtype=np.uint8)
each_dtype = pytest.mark.parametrize("dtype", NUMBERS)


@pytest.fixture(autouse=True)
def in_tmp(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def entry(tmp_path):
    return lambda name, content: read_entries(write(tmp_path / name, content))[0]


def every_value(dtype):
    """What EVERY_BYTE holds, in 16 rows."""
    record = dtype_of(dtype)
    return from_device(EVERY_BYTE, record, record.count_in(256)).reshape(16, -1)


def one_code_a_byte(dtype):
    return EVERY_BYTE.reshape(16, 16) if dtype_of(dtype).bits == 8 else every_value(dtype).view(np.uint8)


@each_dtype
def test_device_bytes(entry, dtype):
    values = every_value(dtype)
    cann_number, kernel_number = NUMBERS[dtype]
    files = {
        "a.bin": EVERY_BYTE,
        f"a_{dtype}.bin": EVERY_BYTE,
        CANN_NAME: cann_dump(cann_tensor("output", EVERY_BYTE, code=cann_number, shape=values.shape, pad=32)),
        "asc_kernel_data_aiv_0.bin": core_file(core_tensor(EVERY_BYTE, 1, values.shape, code=kernel_number)),
    }
    for name, content in files.items():
        assert same(as_tensor(entry(name, content), Spec(dtype, values.shape)), values)
        found = loose_tensor(name, dtype if name == "a.bin" else None, values.shape)
        assert found.type.name == dtype and same(found.data, values)


def test_the_first_of_two_elements_is_the_low_half(entry):
    source = as_tensor(entry("a.bin", b"\x9f\x07"), Spec("int4", (3,)))
    assert source.load().astype(int).tolist() == [-1, -7, 7]


@each_dtype
@pytest.mark.parametrize("container", ["u1", "V1"])
def test_bits_in_npy_npz_and_hdf5(tmp_path, dtype, container):
    values = every_value(dtype)
    bits = one_code_a_byte(dtype).view(container)
    np.save("a.npy", bits)
    np.savez("a.npz", a=bits)
    with h5py.File("a.h5", "w") as file:
        file["a"] = bits
    for name in ("a.npy", "a.npz", "a.h5"):
        assert same(as_tensor(read_entries(tmp_path / name)[0], Spec(dtype, values.shape)), values)
        assert same(loose_tensor(name, dtype, None).data, values)


@pytest.mark.parametrize("dtype", [name for name in NUMBERS if not DTYPES[name].is_native])
def test_saved_by_numpy_with_the_dtype_in_the_name(dtype):
    values = every_value(dtype)
    np.save(f"a_{values.dtype.name}.npy", values)
    assert same(loose_tensor(f"a_{values.dtype.name}.npy", None, None).data, values)


@each_dtype
def test_widened_values(entry, dtype):
    values = every_value(dtype)
    wide = values.astype(np.int8 if dtype == "int4" else np.float32)
    source = as_tensor(entry("a.npy", npy_bytes(wide)), Spec(dtype, values.shape))
    assert source.dtype == values.dtype
    np.testing.assert_array_equal(source.load().astype(wide.dtype), wide)


@pytest.mark.parametrize(
    ("stored", "value", "dtype"),
    [
        ("int8", 8, "int4"),
        ("float16", 1.0625, "hifloat8"),
        ("float32", np.nan, "float4_e2m1"),
        ("float32", np.inf, "float8_e4m3fn"),
        ("float32", 0, "float8_e8m0"),
    ],
)
def test_values_that_do_not_fit(entry, stored, value, dtype):
    with pytest.raises(InputError, match=f"element 2 is .*, which {dtype} cannot hold"):
        as_tensor(entry("a.npy", npy_bytes(np.array([1, 1, value], stored))), Spec(dtype, (3,)))


@pytest.mark.parametrize("dtype", ["int4", "float4_e2m1"])
@pytest.mark.parametrize("packed", [EVERY_BYTE, EVERY_BYTE.reshape(16, 16), EVERY_BYTE.view("i4").reshape(16, 4)])
def test_packed_in_an_array_of_integers(entry, dtype, packed):
    assert same(as_tensor(entry("a.npy", npy_bytes(packed)), Spec(dtype, (16, 32))), every_value(dtype))
    np.save("g.npy", one_code_a_byte(dtype))
    actual, golden = loose_pair("a.npy", "g.npy", dtype, None, None)
    assert same(actual.data, golden.data.load())


def test_packed_bytes_are_not_taken_for_one_element_each():
    np.save("a.npy", EVERY_BYTE)
    with pytest.raises(InputError, match="element 16 has more than 4 bits"):
        loose_tensor("a.npy", "int4", None)


def test_hifloat8_is_not_float16(entry):
    dumped = entry(CANN_NAME, cann_dump(cann_tensor("output", EVERY_BYTE, code=33)))
    with pytest.raises(InputError, match="holds hifloat8, but float16 is expected"):
        as_tensor(dumped, Spec("float16", (256,)))


def test_a_raw_dump_takes_hifloat8_from_its_golden(entry):
    entry(CANN_NAME, cann_dump(cann_tensor("output", EVERY_BYTE, code=33)))
    entry("a.bin", EVERY_BYTE)
    actual, golden = loose_pair("a.bin", CANN_NAME, None, None, None)
    assert actual.type.name == "hifloat8" and same(actual.data, golden.data.load())


@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "float8_e5m2", "float8_e8m0", "float4_e2m1"])
def test_torch(dtype):
    torch = need("torch")
    name = "float4_e2m1fn_x2" if dtype == "float4_e2m1" else dtype_of(dtype).numpy.name
    if not hasattr(torch, name):
        pytest.skip(f"this torch has no {name}")
    torch.save(torch.from_numpy(EVERY_BYTE.reshape(16, 16)).view(getattr(torch, name)), "a.pt")
    assert same(loose_tensor("a.pt", None, None).data, every_value(dtype))


FLAGS = np.array([[0, 1, 2], [255, 1, 0]], np.uint8)


def test_a_bool_keeps_its_byte(tmp_path):
    flags = FLAGS.view(bool)
    write(tmp_path / "a.bin", FLAGS)
    np.save("a.npy", flags)
    np.save("fortran.npy", np.asfortranarray(FLAGS).view(bool))
    np.save("bytes.npy", FLAGS)
    np.savez("a.npz", a=flags)
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("a", data=flags, chunks=(1, 2))
    for path in tmp_path.iterdir():
        assert same(as_tensor(read_entries(path)[0], Spec("bool", (2, 3))), flags), path.name


def test_a_bool_keeps_its_byte_in_torch():
    torch = need("torch")
    torch.save(torch.from_numpy(FLAGS.T.copy()).view(torch.bool).T, "a.pt")
    assert same(loose_tensor("a.pt", None, None).data, FLAGS.view(bool))


def test_a_bool_keeps_its_byte_as_an_integer(entry):
    source = as_tensor(entry("a.npy", npy_bytes(FLAGS.view(bool))), Spec("int32", (2, 3)))
    assert same(source, FLAGS.astype(np.int32))
