"""The keys that every kind of case has, each read from one entry of a case file."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import fields
from math import isfinite
from typing import Any, NamedTuple, TypeVar

import numpy as np

from npuverify.cases.document import Settings, Value, check_keys
from npuverify.cases.names import MAX_NAME_BYTES
from npuverify.cases.staging import STAGING_KEYS
from npuverify.core.dtypes import canonical
from npuverify.core.errors import choices
from npuverify.core.precision import PRECISION_KEYS, Precision
from npuverify.core.tolerance import Tolerance
from npuverify.operators.distributions import DISTRIBUTIONS
from npuverify.operators.record import OperatorRecord
from npuverify.operators.registry import find_current_operator, register
from npuverify.operators.user_code import anchored
from npuverify.tiling.platforms import DEVICE_RANGES, PLATFORMS
from npuverify.tiling.split import UserSplit, parse_splits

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

UNFIT_FOR_A_FOLDER = re.compile(r"^[.\-\s]|[/\\]|\s$")
WORDS_FOR_NO = ("no", "n", "off", "false", "none", "null", "nil", "n/a", "0", "0.0", "-", "否", "不", "不是", "无")

TILE_RANGE = (1, 1 << 31)

IMPLIED_DISTRIBUTIONS = {"low": "uniform", "high": "uniform", "mean": "normal", "std": "normal", "value": "constant"}
MAY_BE_NONFINITE = ("constant", "uniform")

TOLERANCE_READERS: dict[str, Callable[[Value], Any]] = {
    "rule": Value.text,
    "rtol": Value.number,
    "atol": Value.number,
    "max_bad": Value.number,
    "third": Value.path,
    "level": Value.text,
    "saturate": Value.flag,
}


Parsed = TypeVar("Parsed")


class Entry(NamedTuple):
    value: Value  # the entry as a whole, for complaints about what it lacks
    layers: tuple[Settings, ...]  # the file's settings, the entry's own, and a sweep's. Later ones win
    name_suffix: str = ""  # what a sweep adds to the name

    def check_keys(self) -> None:
        """This checks the entry's own keys. Those of the file were checked when it was read."""
        check_keys(self.layers[-1], CASE_KEYS)

    def each(self, key: str) -> list[Value]:
        return [layer[key] for layer in self.layers if key in layer]

    def get(self, key: str) -> Value | None:
        values = self.each(key)
        return values[-1] if values else None

    def read(self, key: str, parse: Callable[[Value], Parsed]) -> Parsed | None:
        value = self.get(key)
        return None if value is None else parse(value)

    def merged(self, key: str) -> Settings:
        """Merge the layers of a mapping such as `shape`, key by key."""
        return {name: value for mapping in self.each(key) for name, value in mapping.mapping().items()}


def entries_of(document: Value) -> list[Entry]:
    shared = {key: value for key, value in document.mapping().items() if not key.startswith(ANCHOR_PREFIX)}
    check_keys(shared, [*CASE_KEYS, "cases"])
    if "cases" not in shared:
        return [Entry(value=document, layers=(shared,))]
    listed = [value._replace(key="") for value in shared["cases"].sequence()]
    return [Entry(value=value, layers=(shared, value.mapping())) for value in listed]


def parse_name(value: Value, suffix: str) -> str:
    name = value.text() + suffix
    if UNFIT_FOR_A_FOLDER.search(name) or not name.isprintable() or len(name.encode()) > MAX_NAME_BYTES:
        value.fail(
            f"cannot use {name[:MAX_NAME_BYTES]!r}, which names a folder. Accepted: up to {MAX_NAME_BYTES} bytes of "
            "printable text with no slash, that does not start with a dot or a dash"
        )
    return name


def parse_tags(entry: Entry) -> tuple[str, ...]:
    """An entry's tags are added to the file's."""
    tags = [tag.plain_text() for layer in entry.each("tags") for tag in layer.listed()]
    return tuple(dict.fromkeys(tags))


def parse_known_failure(value: Value) -> str:
    if isinstance(value.data, bool):
        value.reject("the reason, as text")
    if value.text().strip().lower() in WORDS_FOR_NO:
        value.reject("the reason, as text. For a case that should pass, leave the key out")
    return value.text()


def parse_op(entry: Entry) -> str:
    """Load the entry's operator, and return the text under which `find_operator` has it."""
    value = entry.get("op")
    if value is None:
        entry.value.fail("`op` is missing. `npuverify ops` lists the operators")
    if callable(value.data):
        with value.with_error_location():
            return register(value.data)
    op = anchored(value.text(), value.folder)
    with value.with_error_location():
        find_current_operator(op)
    return op


def parse_dtype(value: Value | None, operator: OperatorRecord) -> str:
    if value is None:
        return operator.dtypes[0]
    dtype = parse_dtype_name(value)
    if dtype not in operator.dtypes:
        value.fail(f"{operator.name} has no {dtype} kernel. Accepted: {', '.join(operator.dtypes)}")
    return dtype


def parse_dtype_name(value: Value) -> str:
    spelling = getattr(value.data, "__name__", None) or value.text()  # such as numpy.float32
    with value.with_error_location():
        return canonical(spelling)


def parse_shape(entry: Entry, operator: OperatorRecord) -> dict[str, Any]:
    given = entry.merged("shape")
    check_keys(given, operator.keys)
    shape = {}
    for name, key in operator.keys.items():
        if name in given:
            if not key.accepts(given[name].whole()):
                given[name].reject(key.accepted)
            shape[name] = key.convert(given[name].whole())
        elif key.optional:
            shape[name] = key.example
        else:
            place = entry.get("shape") or entry.value
            place.fail(f"shape key {name!r} is missing. Accepted: {key.accepted}, such as {key.example}")
    return shape


def parse_platform(value: Value) -> str:
    name = "ascend" + value.text().lower().removeprefix("ascend")
    if name not in PLATFORMS:
        value.fail(f"unknown platform {value.text()!r}. {choices(name, PLATFORMS)}")
    return name


def parse_tiling(given: Settings, operator: OperatorRecord) -> dict[str, int]:
    if given and not operator.tiling_keys:
        next(iter(given.values())).fail(
            "a function has no tiler to tell. `split: {cores: 8}` says how its kernel works"
        )
    check_keys(given, operator.tiling_keys)
    return {name: value.integer(*DEVICE_RANGES.get(name, TILE_RANGE)) for name, value in given.items()}


def parse_fill(value: Value, modes: Iterable[str] = ()) -> dict[str, Any]:
    """`modes` are the distributions that the operator adds for this tensor."""
    given = {"dist": value} if isinstance(value.data, str) else value.mapping()
    if not given:
        value.reject("{dist: NAME, ...}, {values: [...]} or {file: PATH}")
    return parse_fill_settings(given, modes, other_keys=["scratch"])


def parse_fill_settings(given: Settings, modes: Iterable[str] = (), other_keys: Sequence[str] = ()) -> dict[str, Any]:
    """The result is empty if nothing is said of the fill. `other_keys` may stand beside the fill's own."""
    if "file" in given:
        check_keys(given, ["file", *other_keys])
        return {"file": given["file"].path()}
    if "values" in given:
        check_keys(given, ["values", *other_keys])
        return {"values": _parse_values(given["values"])}
    dist = _distribution(given, modes)
    if dist is None:
        check_keys(given, [*other_keys, "dist", "file", "values", *IMPLIED_DISTRIBUTIONS])
        return {}
    check_keys(given, [*other_keys, "dist", *_parameters_of(dist)])
    numbers = {name: given[name].number() for name in given if name in _parameters_of(dist) and name != "include"}
    for name, number in numbers.items():
        if dist not in MAY_BE_NONFINITE and not isfinite(number):
            given[name].reject("a finite number")
    if "include" in given:
        return {"dist": dist, **numbers, "include": [item.number() for item in given["include"].listed()]}
    if "include" in _parameters_of(dist) and "share" in given:
        given["share"].fail("is the share of the positions that `include` takes. Give `include` too, or leave it out")
    return {"dist": dist, **numbers}


def _distribution(given: Settings, modes: Iterable[str]) -> str | None:
    if "dist" not in given:
        return next((IMPLIED_DISTRIBUTIONS[key] for key in given if key in IMPLIED_DISTRIBUTIONS), None)
    dist = given["dist"].text()
    known = ["default", *DISTRIBUTIONS, *modes]
    if dist not in known:
        given["dist"].fail(f"unknown distribution {dist!r}. {choices(dist, known)}")
    return dist


def _parameters_of(dist: str) -> list[str]:
    if dist not in DISTRIBUTIONS:
        return []
    return [field.name for field in fields(DISTRIBUTIONS[dist]) if field.name != "default"]


def _parse_values(value: Value) -> Any:
    if isinstance(value.data, bool):
        return value.data
    if hasattr(value.data, "tolist"):  # an array, in a case given as a dict
        return value.data.tolist()
    if not isinstance(value.data, list | tuple):
        return value.number()
    items = [_parse_values(item) for item in value.listed()]
    if len({np.shape(item) for item in items}) > 1:
        value.reject("a list of numbers, or of lists that are equally long")
    return items


def parse_precision(given: Settings) -> Precision:
    check_keys(given, PRECISION_KEYS)
    for key, value in given.items():
        with value.with_error_location():
            Precision(**{key: value.data})
    return Precision(**{key: value.data for key, value in given.items()})


def parse_split(value: Value) -> tuple[UserSplit, ...]:
    with value.with_error_location():
        return parse_splits(value.data)


def parse_tolerances(layers: Sequence[Value], outputs: Sequence[str]) -> dict[str, Tolerance]:
    """Each layer may hold settings for every output, and a mapping for any one of them."""
    tolerances = {name: _tolerance_of(name, layers, outputs) for name in outputs}
    return {name: tolerance for name, tolerance in tolerances.items() if tolerance != Tolerance()}


def parse_function_tolerances(layers: Sequence[Value]) -> tuple[Tolerance, dict[str, Tolerance]]:
    """Return the default, and the tolerances of named outputs. Only running the function shows whether those exist."""
    named = []
    for layer in layers:
        for key, value in _settings(layer, None).items():
            if isinstance(value.data, dict) or (key not in TOLERANCE_READERS and isinstance(value.data, str)):
                named.append(key)
    return _tolerance_of(None, layers, named), {name: _tolerance_of(name, layers, named) for name in named}


def _tolerance_of(output: str | None, layers: Sequence[Value], outputs: Sequence[str]) -> Tolerance:
    tolerance = Tolerance()
    for layer in layers:
        given = _settings(layer, outputs)
        tolerance = _overridden(tolerance, {key: value for key, value in given.items() if key not in outputs}, layer)
        if output in given:
            tolerance = _overridden(tolerance, _settings(given[output]), given[output])
    return tolerance


def _settings(value: Value, outputs: Sequence[str] | None = ()) -> Settings:
    """A word alone names the rule. With None for `outputs`, any key may be one."""
    if isinstance(value.data, str):
        return {"rule": value}
    return value.mapping(None if outputs is None else [*TOLERANCE_READERS, *outputs])


def _overridden(tolerance: Tolerance, given: Settings, place: Value) -> Tolerance:
    settings = {name: TOLERANCE_READERS[name](value) for name, value in given.items()}
    with given.get("rule", place).with_error_location():
        return tolerance.overridden(**settings)
