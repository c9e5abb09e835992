"""Raw bytes with no header."""

import re
from pathlib import Path

from msgspec.structs import replace

from npuverify.core.packing import BYTE
from npuverify.core.source import FileSource
from npuverify.dumps import names
from npuverify.dumps.entry import FileEntry

HEAD_BYTES = 1024
# How other kinds of file start. Each pattern is too long for the elements of a tensor to match it by chance.
NOT_RAW = {
    rb"\x93NUMPY[\x01-\x03]\0.{2,4}\{": "It starts like a .npy file: name it so",
    rb"\x89HDF\r\n\x1a\n": "It starts like an HDF5 file: name it .h5",
    rb"PK\x03\x04.{26}[^\0]{1,255}\.(pkl|npy)": "It starts like a .pt or .npz file: name it so",
    rb"\x80.{1,10}\x8a\nl\xfc\x9cF\xf9 j\xa8P\x19": "It starts like a file of torch.save: name it .pt",
    rb'.{4}\0{4}\{".*"data_offsets"': "It starts like a safetensors file, which is not read. Save it as .pt",
    rb"version https://git-lfs": "It is a pointer of Git LFS. Run `git lfs pull`",
    rb"[\s\[]*([-+]?\d+\.\d+([eE][-+]\d+)?[\s,\[\]]+){4}": "It is text, which loses digits. Dump binary data",
}


def read(path: Path) -> list[FileEntry]:
    data = FileSource(path, BYTE, (path.stat().st_size,))
    head = data.read(0, min(HEAD_BYTES, data.size)).tobytes()
    doubt = next((doubt for pattern, doubt in NOT_RAW.items() if re.match(pattern, head, re.DOTALL)), "")
    return [replace(names.lone_entry(path, data, typed=False), not_raw=doubt)]
