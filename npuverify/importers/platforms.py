"""The chip that a case is for. Other tools name a series, and we take one chip of it."""

from collections.abc import Sequence
from pathlib import Path

from npuverify.tiling.platforms import PLATFORMS

SERIES = {
    "ascend950": "ascend950pr_9599",
    "ascend910_95": "ascend950pr_9599",
    "ascend910b": "ascend910b2",
    "ascend910_93": "ascend910_9391",
    "ascend910": "ascend910a",
    "ascend310p": "ascend310p3",
    "ascend310b": "ascend310b1",
}
ARCHITECTURES = {"arch35": "ascend950", "arch22": "ascend910b"}  # as the folders of an operator are called


def platform_of(series: Sequence[str], source: Path) -> tuple[str | None, list[str]]:
    """The platform, and what could not be carried over. A name that starts with `-` is a series to leave out."""
    excluded = [name.lower().removeprefix("-") for name in series if name.startswith("-")]
    wanted = [name.lower() for name in series if not name.startswith("-")]
    if not wanted:
        places = (source.parent.name, source.name.partition("_")[0])
        wanted = [ARCHITECTURES[place] for place in places if place in ARCHITECTURES]
    for name in wanted:
        if name not in excluded and (name in SERIES or name in PLATFORMS):
            return SERIES.get(name, name), []
    return None, [f"the platform {', '.join(series)} is not carried over"] if series else []
