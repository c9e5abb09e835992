"""Chip profiles, from CANN's public platform files, and the device that a tiler is told about."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

MIB = 1 << 20
BLOCK_BYTES = 32  # the unit of UB addresses and of plain copies
LANES = 64  # the 32-bit elements in one repeat of a vector instruction
CORES_PER_BLOCK = 2  # the vector cores that share a cube core
DEVICE_RANGES = {"cores": (1, 1024), "ub_bytes": (1 << 10, 1 << 24)}  # what a case's `tiling` may say of the device


class Platform(NamedTuple):
    cores: int  # those that run vector code
    ub_bytes: int  # what GetCoreMemSize reports
    physical_ub_bytes: int
    system_workspace: int
    always_saturates: bool = False  # it has no mode in which an overflow gives Inf
    flushes_subnormals: bool = False  # in Exp, Ln, Sqrt, Div and their like, by default
    hf32_fraction_bits: int = 11
    cube_takes_float32: bool = True  # If not, the operands of a float32 matrix product are rounded to float16.


_A2_AND_A3 = Platform(cores=48, ub_bytes=196352, physical_ub_bytes=196608, system_workspace=16 * MIB)
_950 = _A2_AND_A3._replace(ub_bytes=253952, physical_ub_bytes=253952, flushes_subnormals=True, hf32_fraction_bits=10)
_310B = Platform(cores=1, ub_bytes=253952, physical_ub_bytes=262144, system_workspace=2 * MIB, always_saturates=True)
_EARLIER = _310B._replace(ub_bytes=262144, cube_takes_float32=False)


def _chips(family: Platform, cores: int, prefix: str, parts: str) -> dict[str, Platform]:
    return {f"ascend{prefix}{part}": family._replace(cores=cores) for part in parts.split()}


PLATFORMS = {
    **_chips(_A2_AND_A3, 48, "910", "b1 b2 b2c _9381 _9382 _9391 _9392"),
    **_chips(_A2_AND_A3, 40, "910", "b3 b4 b4-1 _9362 _9363 _9372"),
    **_chips(_950, 8, "950pr_", "950z"),
    **_chips(_950, 56, "950pr_", "9579 957b 957bx 957c 957d"),
    **_chips(_950, 64, "950pr_", "9589 958b"),
    **_chips(_950, 72, "950pr_", "9599"),
    **_chips(_950, 16, "950dt_", "950x 950y"),
    **_chips(_950, 56, "950dt_", "9571 9572 9573 9574 9575 9576 9577 9578"),
    **_chips(_950, 64, "950dt_", "9581 9581x 9582 9582x 9583 9584 9585 9586 9587 9588"),
    **_chips(_950, 72, "950dt_", "9591 9592 9595 9596 95a1 95a2"),
    **_chips(_950, 28, "350_", "354f"),
    **_chips(_950, 32, "350_", "355e"),
    **_chips(_EARLIER, 10, "310p", "1"),
    **_chips(_EARLIER, 8, "310p", "3 5 7"),
    **_chips(_310B, 1, "310b", "1 2 3 4"),
    **_chips(_EARLIER, 32, "910", "a proa premiuma"),
    **_chips(_EARLIER, 30, "910", "b prob"),
}
DEFAULT_PLATFORM = "ascend910b2"


@dataclass(frozen=True)
class Device:
    """A platform with a case's `tiling` overrides applied."""

    cores: int
    ub_bytes: int
    physical_ub_bytes: int
    system_workspace: int
    tile_sizes: Mapping[str, int]
    asked: set[str] = field(default_factory=set, compare=False)

    @classmethod
    def of(cls, platform: str, tiling: Mapping[str, int]) -> "Device":
        chip = PLATFORMS[platform]
        return cls(
            cores=tiling.get("cores", chip.cores),
            ub_bytes=tiling.get("ub_bytes", chip.ub_bytes),
            physical_ub_bytes=tiling.get("ub_bytes", chip.physical_ub_bytes),
            system_workspace=chip.system_workspace,
            tile_sizes={name: size for name, size in tiling.items() if name not in DEVICE_RANGES},
        )

    def tile(self, name: str, computed: int) -> int:
        """Return the case's override of the tile size `name` if it has one, and otherwise what the tiler computed."""
        self.asked.add(name)
        return self.tile_sizes.get(name, computed)
