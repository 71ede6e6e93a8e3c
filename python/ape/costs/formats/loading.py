"""Loading a file that may hold a profile or a cost table."""

import re

from ape.costs.formats import profile_file, table_file
from ape.costs.formats.documents import reading
from ape.costs.profile import Profile
from ape.costs.table import CostTable
from ape.files import PathLike, read_text


def load_costs(path: PathLike) -> Profile | CostTable:
    text = read_text(path)  # once, since it may be a pipe
    if re.search(rf'"format"\s*:\s*"{profile_file.FORMAT}"', text):
        return Profile(profile_file.parse(text, path))
    with reading(path, "cost table"):
        return CostTable(*table_file.parse(text))
