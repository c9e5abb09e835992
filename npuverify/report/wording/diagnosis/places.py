"""Places in words: cores, tiles, parts of a tile, and positions along an axis."""

from collections.abc import Sequence

from npuverify.core import words
from npuverify.diagnose.blame.records import TilePart, TilePattern, TileSet
from npuverify.diagnose.findings import AxisPattern, Spans

MAX_TILE_SPANS = 4


def core_list(cores: Sequence[int]) -> str:
    return f"core {cores[0]}" if len(cores) == 1 else f"cores {words.spans(cores)}"


def tile_set(tiles: TileSet) -> str:
    match tiles.pattern:
        case TilePattern.ONLY:
            return "its only tile"
        case TilePattern.EVERY:
            return "every tile"
        case TilePattern.ALL_BUT_FIRST:
            return "every tile but the first"
        case TilePattern.LAST:
            return f"tile {tiles.numbers[0]}, its last" if tiles.among else "last tile"
        case TilePattern.SAME_PIECE:
            units = f"each {tiles.unit}" if tiles.units is None else words.count(tiles.units, tiles.unit)
            return f"{_piece(tiles.numbers[0], tiles.among)} of {units}"
        case TilePattern.LISTED:
            noun = "tile" if len(tiles.numbers) == 1 else "tiles"
            listed = f"{noun} {words.spans(tiles.numbers, most=MAX_TILE_SPANS)}"
            return f"{listed} of {tiles.among}" if tiles.among else listed


def _piece(number: int, among: int) -> str:
    if number == 0:
        return "first tile"
    return "last tile" if number == among - 1 else f"tile {number}"


def tile_part(part: TilePart, length: int) -> str:
    if part is TilePart.END:
        return f"{words.first(length, 'element', 'last')} of their tile"
    if part is TilePart.AFTER_SEAM:
        return f"{words.first(length, 'element')} after each tile seam"
    return f"{words.first(length, 'element')} of their tile"


def axis_pattern(pattern: AxisPattern) -> str:
    if pattern.step > 1:
        first, last = pattern.hit[0]
        return f"{_on_axis(pattern, f'{first} to {last}')}, in steps of {pattern.step}"
    hit = _on_axis(pattern, _spans(pattern.hit))
    return f"{hit}, never {_on_axis(pattern, _spans(pattern.spared))}" if pattern.spared else f"only {hit}"


def _on_axis(pattern: AxisPattern, positions: str) -> str:
    if pattern.name:
        return f"{pattern.name} {positions}"
    return f"element {positions}" if pattern.axis is None else f"{positions} on axis {pattern.axis}"


def _spans(spans: Spans) -> str:
    return ", ".join(f"{first}-{last}" if last > first else str(first) for first, last in spans)
