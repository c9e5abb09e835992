"""Raw bytes with no header."""

from pathlib import Path

from npuverify.base.source import FileSource, Source
from npuverify.dumps import layouts, names
from npuverify.dumps.entry import BYTE, Entry
from npuverify.dumps.sources import Refused


def read(path: Path) -> list[Entry]:
    name, dtype, shape, layout = names.describe(path.stem)
    data: Source = FileSource(path, BYTE, (path.stat().st_size,))
    if layout not in layouts.PLAIN:
        message = f"{path}: its name says layout {layout}, which raw bytes cannot be undone from. Give the CANN dump"
        data = Refused(message, BYTE, data.shape)
    return [Entry(name, names.role_of(name), path, data, False, layout, stated_dtype=dtype, stated_shape=shape)]
