"""NumPy's .npz: a zip archive of .npy files."""

from pathlib import Path
from zipfile import ZipFile, ZipInfo

import numpy as np

from npuverify.core.errors import InputError
from npuverify.core.source import ByteSource, Stamp
from npuverify.dumps import names, npy
from npuverify.dumps.entry import Deferred, FileEntry, Refused, check_expansion, check_unchanged, library_errors

MAGIC = b"PK\3\4"


def read(path: Path) -> list[FileEntry]:
    entries = []
    with library_errors(path, ".npz"), ZipFile(path) as archive:
        for member in archive.infolist():
            if not member.filename.endswith(".npy"):
                continue
            name = member.filename.removesuffix(".npy")
            try:
                data = _source(path, name, archive, member)
            except InputError as error:
                data = Refused(str(error))
            entries.append(names.contained_entry(path, name, data, typed=npy.is_typed(data.dtype)))
    return entries


def _source(path: Path, name: str, archive: ZipFile, member: ZipInfo) -> ByteSource:
    label = f"{path}:{name}"
    stamp = Stamp.of(path)
    check_expansion(label, member.file_size, stamp.size)
    with archive.open(member) as file:
        header = npy.read_header(file, member.file_size, label, names.describe(name).dtype)

    def decode() -> np.ndarray:
        with library_errors(label, ".npz"):
            check_unchanged(path, stamp)
            with ZipFile(path) as reopened, reopened.open(member) as file:
                file.read(header.length)  # seeking would turn off the CRC check
                return header.decode(file.read(header.nbytes))

    return Deferred(header.native, header.shape, decode)
