"""Times, sizes and shapes as people read them."""

from collections.abc import Sequence


def format_seconds(seconds: float) -> str:
    """
    >>> format_seconds(0.00001234), format_seconds(0.99996), format_seconds(1234.5)
    ('12.3 µs', '1 s', '1,230 s')
    """
    rounded = float(f"{seconds:.3g}")
    for unit, scale in (("s", 1.0), ("ms", 1e-3), ("µs", 1e-6)):
        if rounded >= scale:
            return f"{rounded / scale:,g} {unit}"
    return f"{rounded * 1e9:.0f} ns" if rounded else "0"


def format_bytes(nbytes: float) -> str:
    """
    >>> format_bytes(8), format_bytes(2_000_000), format_bytes(1023)
    ('8 B', '1.91 MiB', '1,023 B')
    """
    units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"]
    while nbytes >= 1024 and len(units) > 1:
        nbytes /= 1024
        units.pop(0)
    return f"{nbytes:,.0f} {units[0]}" if nbytes >= 100 else f"{nbytes:.3g} {units[0]}"


def format_shape(shape: Sequence[int]) -> str:
    """
    >>> format_shape((500, 1)), format_shape(())
    ('500×1', '()')
    """
    return "×".join(map(str, shape)) or "()"
