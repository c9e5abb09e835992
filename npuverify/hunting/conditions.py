"""The sizes of one axis at which a kernel fails, as a rule that agrees with every launch made."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import inf

from npuverify.hunting.axes import Axis

MODULI = (2, 4, 8, 16, 32, 64, 128, 256)
MAX_BISECTIONS = 18
MAX_LISTED = 4


@dataclass(frozen=True, kw_only=True)
class Condition:
    axis: str
    modulus: int | None = None  # Only sizes that are no multiple of it fail.
    least: int = 1
    most: float = inf
    sizes: tuple[int, ...] = ()  # if no rule fits: those that were seen to fail

    def holds(self, size: int) -> bool:
        if self.sizes:
            return size in self.sizes
        return self.least <= size <= self.most and (self.modulus is None or size % self.modulus != 0)

    def __str__(self) -> str:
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
        """The last size that fails, on the way from one to the other. Multiples of `modulus` are passed over."""
        for _ in range(MAX_BISECTIONS):
            middle = axis.nearest((inside + outside) // 2)
            middle += axis.step if modulus and middle % modulus == 0 else 0
            if middle in (inside, outside) or look(middle) is None:
                break
            inside, outside = (middle, outside) if look(middle) else (inside, middle)
        return inside

    if axis.is_attribute:
        return Condition(axis=axis.name, sizes=(failing,))
    for size in (passing + 1, 3, *(modulus * (failing // modulus | 1) for modulus in MODULI)):
        look(size)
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
    return Condition(axis=axis.name, sizes=tuple(bad))
