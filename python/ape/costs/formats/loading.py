"""Loading a file that may hold a profile or a cost table."""

from ape.costs.formats import documents, profile_file, table_file
from ape.costs.profile import Profile
from ape.costs.table import CostTable
from ape.files import PathLike


def load_costs(path: PathLike) -> Profile | CostTable:
    """The profile in a file whose "format" says that it holds one, or else its cost table."""
    return documents.read(path, "profile or cost table", _from_document)


def _from_document(document: object) -> Profile | CostTable:
    if documents.noun_of(document) == "profile":
        return Profile(profile_file.from_document(document))
    return CostTable(*table_file.from_document(document))
