"""The sizes of one axis at which a kernel fails, as a rule that agrees with every launch made."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import inf

from npuverify.explore.axes import Axis

MODULI = (2, 4, 8, 16, 32, 64, 128, 256)
MAX_LISTED = 4


@dataclass(frozen=True, kw_only=True)
class Condition:
    axis: str
    modulus: int | None = None  # Only sizes that are no multiple of it fail.
    least: int = 1
    most: float = inf
    other_than: int | None = None  # This is the one size that passes.
    sizes: tuple[int, ...] = ()  # If no rule fits, these are the sizes that were seen to fail.

    def holds(self, size: int) -> bool:
        if self.other_than:
            return size != self.other_than
        if self.sizes:
            return size in self.sizes
        return self.least <= size <= self.most and (self.modulus is None or size % self.modulus != 0)

    def __str__(self) -> str:
        if self.other_than:
            return f"{self.axis} != {self.other_than}"
        if self.sizes or self.least == self.most:
            shown = ", ".join(map(str, self.sizes[:MAX_LISTED] or [self.least]))
            return f"{self.axis} is {shown}" if len(self.sizes) < 2 else f"{self.axis} is one of some sizes ({shown})"
        parts = [f"{self.axis} % {self.modulus} != 0"] if self.modulus else []
        parts += [f"{self.axis} >= {self.least}"] if self.least > 1 else []
        parts += [f"{self.axis} <= {self.most}"] if self.most < inf else []
        return " and ".join(parts)


def condition_of(axis: Axis, failing: int, passing: int, fails: Callable[[int], bool | None]) -> Condition:
    """`fails` launches a size. It gives None for one that cannot be judged."""
    seen: dict[int, bool | None] = {failing: True, passing: False}

    def look(size: int) -> bool | None:
        size = axis.nearest(size)
        if size not in seen:
            seen[size] = fails(size)
        return seen[size]

    def with_verdict(verdict: bool) -> list[int]:
        return sorted(size for size in seen if seen[size] is verdict)

    def edge(inside: int, outside: int, modulus: int | None = None) -> int:
        """The last size that fails, on the way from one to the other. Multiples of `modulus` are passed over.

        The first look is one step from `inside`, since that is often just past a power of two.
        """
        aim = inside + (axis.step if outside > inside else -axis.step)
        while True:
            near = (size for size in (aim, aim + axis.step, aim - axis.step) if not modulus or size % modulus)
            middle = next((size for size in near if min(inside, outside) < size < max(inside, outside)), None)
            if middle is None or look(middle) is None:
                return inside
            inside, outside = (middle, outside) if look(middle) else (inside, middle)
            aim = axis.nearest((inside + outside) // 2)

    # Short axes are cheap, so the search climbs from the size that passes.
    climb = [passing + 1, *(2**bits + 1 for bits in range(passing.bit_length(), (failing - 1).bit_length()))]
    failing = min(failing, next((axis.nearest(size) for size in climb if look(size)), failing))
    look(3)
    for modulus in reversed(MODULI):  # Once an odd multiple of it fails, those of smaller ones say nothing more.
        if look(modulus * (failing // modulus | 1)):
            break
    bad, good = with_verdict(True), with_verdict(False)
    if bad[0] > good[-1]:
        return Condition(axis=axis.name, least=edge(bad[0], good[-1]))
    if bad[-1] < good[0]:
        return Condition(axis=axis.name, most=edge(bad[-1], good[0]))
    for least in (1, bad[0]):
        for modulus in MODULI:
            rule = Condition(axis=axis.name, modulus=modulus, least=least)
            if all(map(rule.holds, bad)) and not any(map(rule.holds, good)):
                below = max((size for size in good if size < least and size % modulus), default=None)
                return rule if below is None else replace(rule, least=edge(least, below, modulus))
    if good == [passing] and look(2 * passing):
        return Condition(axis=axis.name, other_than=passing)
    return Condition(axis=axis.name, least=bad[0], sizes=tuple(bad))
