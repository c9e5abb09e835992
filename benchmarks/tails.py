"""How much of the probabilistic bound a correct sum uses, in the least accurate sensible order: one term at a time.

Prints a Markdown table. The share of elements above each fraction of the bound shows how fast the tail falls.
"""

import numpy as np

import npuverify as nv

ELEMENTS, AT_ONCE = 1 << 22, 1 << 16
FRACTIONS = (0.1, 0.2, 0.3, 0.4, 0.5)


def used(terms: int, signed: bool, rng: np.random.Generator) -> np.ndarray:
    narrow, wide, squares = np.zeros(AT_ONCE, np.float32), np.zeros(AT_ONCE), np.zeros(AT_ONCE)
    for _ in range(terms):
        left, right = (rng.standard_normal if signed else rng.random)((2, AT_ONCE), np.float32)
        exact = left.astype(np.float64) * right
        narrow, wide, squares = narrow + left * right, wide + exact, squares + exact**2
    return np.abs(narrow - wide) / nv.random_sum(terms, np.sqrt(squares), wide)


if __name__ == "__main__":
    print("| terms | inputs | RMS | largest |", " | ".join(f"above {f}" for f in FRACTIONS), "|\n" + "|---" * 9 + "|")
    for terms, signed in ((64, True), (432, True), (432, False)):
        generator = np.random.default_rng(0)
        shares = np.concatenate([used(terms, signed, generator) for _ in range(ELEMENTS // AT_ONCE)])
        cells = [terms, "signed" if signed else "positive", f"{np.sqrt(np.mean(shares**2)):.3f}", f"{shares.max():.2f}"]
        print("|", " | ".join(map(str, [*cells, *(f"{np.mean(shares > f):.0e}" for f in FRACTIONS)])), "|", flush=True)
