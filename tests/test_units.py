import math

import numpy as np
import pytest

from ape import ApeError
from ape.units import parse_share, parse_size

SIZES = {
    64 * 2**20: [
        "64MiB",
        "64 mib",
        " 64\xa0MiB\r\n",
        "64Mi",
        "0.0625GiB",
        "\uff16\uff14MiB",
        "٦٤ MiB",
    ],
    64_000_000: ["64 mb", "64MB", "6.4e7", "64,000,000", "64 000 000 bytes", "64_000kB", 64e6],
    1_000_000: ["1e6", "1E+06", "+1e6 B", "1e3kb", np.int64(10**6), np.float32(1e6)],
    1_500_000_000: ["1.5GB", "1,5 GB", "1,500.0 MB"],
    2_002_780: ["1.91 MiB", 2_002_780.16],
    2**53 + 1: ["9007199254740993", 2**53 + 1],
    0: ["0", "0 GiB", 0],
}


@pytest.mark.parametrize("nbytes", SIZES)
def test_a_size_reads_the_same_however_it_is_typed(nbytes):
    assert {parse_size(size) for size in SIZES[nbytes]} == {nbytes}


@pytest.mark.parametrize(
    ("cause", "sizes"),
    [
        ("ambiguous; write MiB or MB", ["64M", "64 m"]),
        (r"ambiguous; write 1024 or 1\.024", ["1,024 MiB", "1,024"]),
        ("unknown unit", ["64 Mbit", "5%", "1e"]),
        ("negative", ["-1", "-64MiB"]),
        ("too large", ["1e999", "9000PiB"]),
        ("is its unit missing", ["1.5", "0.5 B"]),
        ("is not a size", ["", "MiB", "nan", "inf", "1.2.3", "6 4", "10⁶", "½GB", "9" * 5000]),
        ("from 0 to under 8 EiB", [-1, math.nan, math.inf, 2**63]),
        ("a number or text", [None, True, b"64", [64]]),
    ],
)
def test_a_bad_size_is_explained(cause, sizes):
    for size in sizes:
        with pytest.raises(ApeError, match=cause):
            parse_size(size)


def test_a_percentage_reads_the_same_however_it_is_typed():
    shares = ["5%", "5 %", "+5.0%", "5,0\u202f%", "\uff15\uff05"]
    assert {parse_share(share) for share in shares} == {0.05}
    assert (parse_share("0"), parse_share("0%"), parse_share("250%")) == (0, 0, 2.5)


@pytest.mark.parametrize(
    ("share", "cause"),
    [
        ("0.05", r"ambiguous; write 0\.05% or 5%"),
        ("5", "ambiguous; write 5% or 500%"),
        ("-5%", "negative"),
        *[(share, "not a percentage") for share in ("", "nan%", "5%%", "5 MB", "1e999%", None)],
    ],
)
def test_a_bad_percentage_is_explained(share, cause):
    with pytest.raises(ApeError, match=cause):
        parse_share(share)
