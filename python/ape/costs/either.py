"""Loading a file that may hold a profile or a cost table."""

import re

from ape.costs.profile import Profile
from ape.costs.profile_file import FORMAT
from ape.costs.table import CostTable
from ape.files import PathLike, read_text


def load_costs(path: PathLike) -> Profile | CostTable:
    is_profile = re.search(rf'"format"\s*:\s*"{FORMAT}"', read_text(path))
    return Profile.load(path) if is_profile else CostTable.load(path)
