"""One entry of a case file, with the file's defaults beneath it."""

from typing import NamedTuple

from npuverify.cases.staging import STAGING_KEYS
from npuverify.cases.value import Settings, Value, check_keys

CASE_KEYS = (
    "name",
    "op",
    "dtype",
    "shape",
    "platform",
    "seed",
    "tiling",
    "inputs",
    "attrs",
    "outputs",
    "arrays",
    "prepare",
    "precision",
    "split",
    "tiling_header",
    *STAGING_KEYS,
    "hunt",
    "tolerance",
    "tags",
    "known_failure",
    "note",
    "sweep",
)
ANCHOR_PREFIX = "x-"  # a key of the file that starts so only holds anchors


class Entry(NamedTuple):
    value: Value  # the entry as a whole, for complaints about what it lacks
    layers: tuple[Settings, ...]  # the file's settings, the entry's own, and a sweep's. Later ones win
    name_suffix: str = ""  # what a sweep adds to the name

    def check_keys(self) -> None:
        """Its own. Those of the file were checked when it was read."""
        check_keys(self.layers[-1], CASE_KEYS)

    def each(self, key: str) -> list[Value]:
        """What every layer gives for `key`."""
        return [layer[key] for layer in self.layers if key in layer]

    def get(self, key: str) -> Value | None:
        values = self.each(key)
        return values[-1] if values else None

    def merged(self, key: str) -> Settings:
        """A mapping whose keys stand alone, such as `shape`, merged key by key."""
        return {name: value for mapping in self.each(key) for name, value in mapping.mapping().items()}


def entries_of(document: Value) -> list[Entry]:
    shared = {key: value for key, value in document.mapping().items() if not key.startswith(ANCHOR_PREFIX)}
    check_keys(shared, [*CASE_KEYS, "cases"])
    if "cases" not in shared:
        return [Entry(value=document, layers=(shared,))]
    listed = [value._replace(key="") for value in shared["cases"].sequence()]
    return [Entry(value=value, layers=(shared, value.mapping())) for value in listed]
