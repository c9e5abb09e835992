"""Which pass rule judges a tensor, and its settings."""

from dataclasses import asdict, dataclass
from math import inf
from numbers import Real
from typing import Any

from npuverify.core.errors import InputError, choices

RULE_SETTINGS = {
    "bound": (),
    "exact": (),
    "allclose": ("rtol", "atol", "max_bad"),
    "torch": (),
    "cann-mixed-v1": (),
    "cann-mixed-v2": (),
    "cann-mere-mare": (),
    "cann-dual": ("third", "level"),
}
LEVELS = ("L0", "L1", "L2")


@dataclass(frozen=True)
class Tolerance:
    rule: str = "bound"
    rtol: float | None = None
    atol: float | None = None
    max_bad: float | None = None  # the share of elements that may mismatch
    third: str | None = None  # the dump of another implementation
    level: str | None = None
    saturate: bool | None = None  # the launch clamps 16-bit overflow to the largest value, and NaN to 0

    def __post_init__(self) -> None:
        if not isinstance(self.rule, str) or self.rule not in RULE_SETTINGS:
            raise InputError(f"unknown rule {self.rule!r}. {choices(self.rule, RULE_SETTINGS)}")
        for name, value in self.settings().items():
            if name not in ("rule", "saturate", *RULE_SETTINGS[self.rule]):
                takers = [rule for rule, names in RULE_SETTINGS.items() if name in names]
                raise InputError(f"rule {self.rule} does not use {name} ({value}). Accepted with rule {takers[0]}")
        for name, most in (("rtol", inf), ("atol", inf), ("max_bad", 1)):
            value = getattr(self, name)
            if value is not None and not (isinstance(value, Real) and 0 <= float(value) < most):
                raise InputError(f"{name} is {value!r}. Accepted: a number from 0 and below {most}")
        if self.saturate not in (None, True, False):
            raise InputError(f"saturate is {self.saturate!r}. Accepted: true or false")
        if self.level not in (None, *LEVELS):
            raise InputError(f"unknown level {self.level!r}. {choices(self.level, LEVELS)}")

    def settings(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value is not None}

    def overridden(self, **given: Any) -> "Tolerance":
        """Apply the settings that are not None. Another rule starts afresh, and `rtol` alone means `allclose`."""
        given = {name: value for name, value in given.items() if value is not None}
        if given.keys() & set(RULE_SETTINGS["allclose"]):
            given.setdefault("rule", "allclose")
        kept = self.settings() if given.get("rule", self.rule) == self.rule else {"saturate": self.saturate}
        return Tolerance(**kept | given)

    def __str__(self) -> str:
        shown = [f"{name} {value}" for name, value in self.settings().items() if name not in ("rule", "third")]
        return self.rule + (f" ({', '.join(shown)})" if shown else "")
