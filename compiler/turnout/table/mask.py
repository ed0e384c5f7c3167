"""Bit order, owned here alone: bit i of a mask is set when position i of the chain is healthy."""

from collections.abc import Iterable


def from_health(healthy: Iterable[bool]) -> int:
    return sum(1 << position for position, up in enumerate(healthy) if up)


def to_health(mask: int, length: int) -> list[bool]:
    return [bool(mask >> position & 1) for position in range(length)]


def every(length: int) -> range:
    return range(1 << length)


def first_healthy(mask: int) -> int:
    """The lowest set bit's position, or -1 when there is none."""
    return (mask & -mask).bit_length() - 1


def without_predecessors(mask: int, position: int) -> int:
    return mask >> position << position


def describe(mask: int, length: int) -> str:
    """People see `down,up,up`, never binary."""
    return ",".join("up" if up else "down" for up in to_health(mask, length))
