"""`ape devices`."""

from ape.cli.output import JsonOption, print_all, print_json


def devices(as_json: JsonOption = False) -> None:
    """Show this host's CPU and GPUs, and how to get anything that is missing."""
    from ape.report.inventory_table import inventory_table
    from ape.workers.inventory import take_inventory

    inventory = take_inventory()
    if as_json:
        print_json(inventory)
    else:
        print_all([inventory_table(inventory)])
