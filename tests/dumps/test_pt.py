import os
import subprocess
import sys
from collections import OrderedDict
from types import SimpleNamespace

import pytest
from dumps.builders import CANN_CODES, ramp, same, write
from support import need

import npuverify as nv
from npuverify.core.errors import InputError
from npuverify.core.tensor import Spec
from npuverify.dumps import find_dump, read_entries


@pytest.fixture
def torch():
    return need("torch")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "Torch.add.0.forward.output.0.pt"


@pytest.mark.parametrize("dtype", CANN_CODES)
def test_tensor(torch, path, dtype):
    torch.save(torch.arange(6).to(getattr(torch, dtype)).reshape(2, 3).T, path)
    (entry,) = read_entries(path)
    assert (entry.role, entry.label) == ("output", str(path)) and same(entry.data, ramp((2, 3), dtype).T)


@pytest.mark.parametrize("zipped", [True, False])
def test_slice_of_a_parameter(torch, path, zipped):
    torch.save(torch.arange(9.0, requires_grad=True)[3:5], path, _use_new_zipfile_serialization=zipped)
    assert same(find_dump(path.parent, "c", {"y": Spec("float32", (2,))}, {}, {}).outputs["y"].data, ramp(2, start=3))


def test_list_and_dict(torch, path):
    torch.save([torch.ones(1), None, torch.zeros(1)], path)
    assert {entry.name: entry.data.load().item() for entry in read_entries(path)} == {"0": 1, "2": 0}
    torch.save({"y": torch.tensor(2.0), "step": 3}, path)
    assert {entry.label: entry.data.load().item() for entry in read_entries(path)} == {f"{path}:y": 2}


def test_no_tensor_is_too_deep_to_be_listed(torch, path):
    one = torch.ones(1)
    torch.save({"y": one, "cache": {"k": one, "past": [(one, one)]}}, path)
    assert [entry.name for entry in read_entries(path)] == ["y", "cache/k", "cache/past_0_0", "cache/past_0_1"]


def test_a_list_that_repeats_another_is_not_followed_without_end(torch, path, monkeypatch):
    monkeypatch.setattr("npuverify.dumps.pt.MAX_MEMBERS", 1000)
    repeated = []
    for _ in range(40):
        repeated = [repeated, repeated]
    torch.save(repeated, path)
    with pytest.raises(InputError, match="too many members"):
        read_entries(path)


def test_pickled_code_does_not_run(torch, path, tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    torch.save(Trap(), path)
    with pytest.raises(InputError, match="objects other than tensors"):
        read_entries(path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda torch: 3, "Accepted: a tensor, or a list or dict"),
        (lambda torch: torch.zeros(2, dtype=torch.float8_e5m2fnuz), "float8_e5m2fnuz is not supported"),
        (lambda torch: torch.zeros(1).expand(1 << 40), "claims 4,398,046,511,104 bytes"),
        (lambda torch: torch.zeros(2, device="meta"), "cannot be read as a dense tensor"),
    ],
)
def test_refusals(torch, path, make, message):
    torch.save(make(torch), path)
    with pytest.raises(InputError, match=message):
        read_entries(path)[0].data.load()


@pytest.mark.parametrize("kept", [0, 3, 300, -30])
def test_truncated(torch, path, kept):
    torch.save(torch.zeros(4), path)
    with pytest.raises(InputError, match=r"cannot be read|is damaged"):
        read_entries(write(path, path.read_bytes()[:kept]))


@pytest.mark.parametrize("module", [None, SimpleNamespace(__version__="2.1.0")])
def test_missing_or_old_torch_says_what_to_install(monkeypatch, path, module):
    monkeypatch.setitem(sys.modules, "torch", module)
    with pytest.raises(InputError, match=r"needs PyTorch.*(pip install torch|as \.npy)"):
        read_entries(write(path, b""))


def test_a_list_in_a_dict_is_a_tensor_list(torch, path):
    torch.save({"parts": [torch.ones(1), torch.zeros(1)]}, path)
    assert {entry.name: entry.data.load().item() for entry in read_entries(path)} == {"parts_0": 1, "parts_1": 0}


def test_saved_from_an_npu(torch, path, monkeypatch):
    def rebuild(*arguments):
        raise AssertionError("torch_npu is not needed")

    rebuild.__qualname__ = "_rebuild_npu_tensor"
    rebuild.__module__ = "torch_npu.utils.storage"

    class Format(int):
        __qualname__ = "Format"
        __module__ = "torch_npu.npu._format"

        def __reduce_ex__(self, protocol):
            return Format, (int(self),)

    class OnNpu:
        def __reduce_ex__(self, protocol):
            storage = torch.arange(8).to(torch.bfloat16)._typed_storage()
            return rebuild, (storage, 2, (3, 2), (1, 3), False, OrderedDict(), Format(29))

    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "torch_npu", SimpleNamespace())
        patch.setitem(sys.modules, rebuild.__module__, SimpleNamespace(_rebuild_npu_tensor=rebuild))
        patch.setitem(sys.modules, Format.__module__, SimpleNamespace(Format=Format))
        torch.save(OnNpu(), path)
    assert same(read_entries(path)[0].data, ramp((2, 3), "bfloat16", start=2).T)


def test_the_path_is_given_as_torch_npu_needs_it(torch, path, monkeypatch):
    plain_load = torch.load

    def load(file, **options):
        assert isinstance(file, str)
        return plain_load(file, **options)

    monkeypatch.setattr(torch, "load", load)
    torch.save(torch.arange(4.0), path)
    assert same(read_entries(path)[0].data, ramp(4))


def test_a_device_plugin_that_cannot_start(torch, path, tmp_path):
    write(tmp_path / "npu-1.dist-info/METADATA", b"Metadata-Version: 2.1\nName: npu\nVersion: 1\n")
    write(tmp_path / "npu-1.dist-info/entry_points.txt", b"[torch.backends]\nnpu = needs_cann:start\n")
    torch.save(torch.arange(4.0), path)
    code = (
        f"import os, sys; sys.path.append({str(tmp_path)!r}); from npuverify.dumps import loose_tensor; "
        f"print(loose_tensor({str(path)!r}, None, None).data.load().sum(), os.getenv('TORCH_DEVICE_BACKEND_AUTOLOAD'))"
    )
    environment = os.environ | {"TORCH_DEVICE_BACKEND_AUTOLOAD": "1"}
    assert subprocess.check_output([sys.executable, "-c", code], text=True, env=environment).split() == ["6.0", "1"]


@pytest.mark.parametrize("op", ["torch.tanh", "mine.py:tanh"])
def test_gen_does_without_a_device_plugin_too(torch, tmp_path, op):
    write(tmp_path / "npu-1.dist-info/METADATA", b"Metadata-Version: 2.1\nName: npu\nVersion: 1\n")
    write(tmp_path / "npu-1.dist-info/entry_points.txt", b"[torch.backends]\nnpu = needs_cann:start\n")
    write(tmp_path / "mine.py", b"from torch import tanh")
    write(tmp_path / "case.yaml", f"{{op: '{op}', inputs: {{arg0: [8]}}}}".encode())
    code = "from npuverify.cli import main; main(['gen', 'case.yaml', '-o', 'golden'])"
    environment = os.environ | {"TORCH_DEVICE_BACKEND_AUTOLOAD": "1"}
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=environment, check=True)
    assert list(tmp_path.glob("golden/*/golden.h5"))


def test_pairs_of_float4_are_judged_in_memory_too(torch):
    if not hasattr(torch, "float4_e2m1fn_x2"):
        pytest.skip("this torch has no float4")
    given = {"values": [[0.5, 1, -6, 2]], "dtype": "float4_e2m1"}
    golden = nv.generate({"op": "numpy.copy", "inputs": {"arg0": given}, "outputs": {"y": "float4_e2m1"}})
    for pairs, verdict in [([[0x21, 0x4F]], "pass"), ([[0x12, 0x4F]], "fail")]:
        result = torch.tensor(pairs, dtype=torch.uint8).view(torch.float4_e2m1fn_x2)
        assert nv.compare(golden, result).verdict == verdict
