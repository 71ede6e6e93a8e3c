"""Which of a profile's machines a sweep draws curves for."""

from ape.costs.formats.profile_file import ProfileRecord
from ape.costs.records import NOT_MEASURED


def swept_machines(record: ProfileRecord) -> list[str]:
    """The first of each group, unless some of its nodes were left out, as `only` does."""
    return [
        name
        for name, machine in record.machines.items()
        if machine.same_as is None
        and not any((c.reason or "").startswith(NOT_MEASURED) for c in record.costs[name].values())
    ]
