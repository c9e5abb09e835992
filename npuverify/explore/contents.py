"""What a bundle or a dump holds, tensor by tensor."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from npuverify.bundle.model import GOLDEN, MANIFEST, TILING, Bundle
from npuverify.bundle.read import open_bundle
from npuverify.bundle.seal import is_sealed
from npuverify.core.arrays import widened
from npuverify.core.dtypes import dtype_of
from npuverify.core.errors import InputError
from npuverify.core.source import Source
from npuverify.core.threads import slices, thread_map
from npuverify.dumps import FileEntry, format_of, loose_tensor, read_entries
from npuverify.dumps.entry import Refused
from npuverify.dumps.formats import by_name
from npuverify.tiling.headers.layout import HeaderStruct

CHUNK = 1 << 20
MAX_FILE_NAME = 200


@dataclass(frozen=True, kw_only=True)
class ValueRange:
    """Of the finite values; for complex numbers, of their sizes. Integers are exact."""

    least: int | float
    most: int | float
    nan: int
    inf: int


@dataclass(frozen=True, kw_only=True)
class TensorSummary:
    name: str
    data: Source
    dtype: str | None  # None for bytes whose file does not say what they are
    layout: str = "ND"

    @property
    def refusal(self) -> str | None:
        """Why it cannot be read."""
        return self.data.message if isinstance(self.data, Refused) else None

    def value_range(self) -> ValueRange:
        parts = thread_map(self._range_in, slices(self.data.size, CHUNK), self.name)
        return ValueRange(
            least=min(part.least for part in parts),
            most=max(part.most for part in parts),
            nan=sum(part.nan for part in parts),
            inf=sum(part.inf for part in parts),
        )

    def _range_in(self, span: slice) -> ValueRange:
        values = widened(self.data.read(span.start, span.stop))
        if dtype_of(values.dtype).is_whole:
            whole = values.view(np.uint8) if values.dtype == bool else values
            return ValueRange(least=int(whole.min()), most=int(whole.max()), nan=0, inf=0)
        if dtype_of(values.dtype).is_complex:
            values = np.abs(values)
        finite = values[np.isfinite(values)]
        return ValueRange(
            least=float(finite.min(initial=np.inf)),
            most=float(finite.max(initial=-np.inf)),
            nan=int(np.isnan(values).sum()),
            inf=int(np.isinf(values).sum()),
        )


@dataclass(frozen=True, kw_only=True)
class Contents:
    tensors: list[TensorSummary]
    bundle: Bundle | None = None
    file_format: str | None = None  # None for a bundle, and for a folder of dumps
    tiling: Mapping[str, Any] = field(default_factory=dict)  # read with the user's header


def contents_of(
    path: Path, *, dtype: str | None = None, shape: tuple[int, ...] | None = None, header: HeaderStruct | None = None
) -> Contents:
    if dtype or shape:
        if header:
            raise InputError("--tiling-header says what the bytes are, so it excludes --dtype and --shape")
        found = loose_tensor(str(path), dtype, shape)
        tensor = TensorSummary(name=found.file.stem, data=found.data, dtype=found.type.name)
        return Contents(tensors=[tensor], file_format=format_of(found.file))
    if _is_bundle(path):
        return _of_bundle(open_bundle(path), header)
    files = _dump_files(path) if path.is_dir() else [path]
    entries = [entry for file in files for entry in read_entries(file, bin_is_raw=header is not None)]
    return Contents(
        tensors=[_summary(entry, in_folder=path.is_dir()) for entry in entries],
        file_format=None if path.is_dir() else format_of(path),
        tiling=_tiling_among(entries, header, path) if header else {},
    )


def export_tensors(contents: Contents, folder: Path) -> int:
    """Names come from inside the file, so only their harmless characters are kept. No file is overwritten."""
    readable = [tensor for tensor in contents.tensors if tensor.refusal is None]
    stems = [re.sub(r"[^\w.-]+", "_", tensor.name).strip(".")[:MAX_FILE_NAME] for tensor in readable]
    paths = [folder / f"{stem}.npy" for stem in stems]
    for path in paths:
        if path.exists() or paths.count(path) > 1:
            raise InputError(f"{path}: would be overwritten. Choose another folder for --export")
    folder.mkdir(parents=True, exist_ok=True)
    for tensor, path in zip(readable, paths):
        array = tensor.data.load()
        if array.dtype.kind not in "biuc" and tensor.dtype and not dtype_of(array.dtype).is_native:
            array = array.astype(np.int8 if dtype_of(array.dtype).is_whole else np.float32)
        np.save(path, array)
    return len(paths)


def _is_bundle(path: Path) -> bool:
    if path.is_file():
        return path.name == GOLDEN or is_sealed(path)
    return (path / GOLDEN).exists() or (path / MANIFEST).exists()


def _dump_files(folder: Path) -> list[Path]:
    files = [file for file in sorted(folder.iterdir()) if file.is_file() and by_name(file) and file.name[0] != "."]
    if not files:
        raise InputError(f"{folder}: holds no dump. Accepted: one bundle, one dump file, or a folder of dump files")
    return files


def _summary(entry: FileEntry, *, in_folder: bool) -> TensorSummary:
    name = entry.name
    if in_folder:
        name = f"{entry.file.stem}.{entry.name}" if entry.contained else entry.file.stem
    is_typed = entry.typed and not isinstance(entry.data, Refused)
    return TensorSummary(name=name, data=entry.data, dtype=entry.dtype if is_typed else None, layout=entry.layout)


def _tiling_among(entries: list[FileEntry], header: HeaderStruct, path: Path) -> dict[str, Any]:
    found = entries if len(entries) == 1 else [e for e in entries if e.role == "tiling" or "tiling" in e.name.lower()]
    if len(found) != 1:
        raise InputError(f"{path}: holds {len(found)} tiling structs. Accepted with --tiling-header: one {TILING}")
    return header.read(found[0].data, found[0].label)


def _of_bundle(bundle: Bundle, header: HeaderStruct | None) -> Contents:
    if header:
        raise InputError("--tiling-header is for a dumped tiling.bin. `npuverify plan` shows a bundle's struct")
    tensors = [
        TensorSummary(name=f"input.{name}", data=source, dtype=bundle.input_specs[name].dtype)
        for name, source in bundle.inputs.items()
    ]
    for group, targets in (("expected", bundle.outputs), ("workspace", bundle.regions)):
        for name, target in targets.items():
            parts = {"": target.value, ".bound": target.bound, ".defined": target.defined}
            for suffix, source in parts.items():
                if source is not None:
                    dtype = dtype_of(source.dtype).name
                    tensors.append(TensorSummary(name=f"{group}.{name}{suffix}", data=source, dtype=dtype))
    return Contents(tensors=tensors, bundle=bundle)
