"""The manual's table of GPU forms: `python -m ape.frontends.theano.gpu.table`."""

import textwrap

from ape.frontends.theano.gpu.forms import BUILDERS, Builder
from apecore.api.kernels import OPERATIONS


def op_table() -> str:
    names: dict[Builder, list[str]] = {}
    for name in sorted(map(str, BUILDERS)):
        names.setdefault(BUILDERS[name], []).append(name)
    rows = [f"| {', '.join(ops)} | {builder.__doc__} |" for builder, ops in names.items()]
    scalars = textwrap.fill(f"Scalar ops: {', '.join(sorted(OPERATIONS))}.", 100)
    return "\n".join(["| op | on a GPU |", "| --- | --- |", *rows, "", scalars])


if __name__ == "__main__":
    print(op_table())
