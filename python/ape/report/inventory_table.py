"""This host's devices on the terminal."""

from rich.table import Table

from ape.costs.records import MachineRecord
from ape.report.text import plain
from ape.units import format_bytes
from ape.workers.inventory import Inventory


def inventory_table(inventory: Inventory) -> Table:
    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold", no_wrap=True)
    table.add_column(overflow="fold")
    table.add_row("build", plain(inventory.build))
    for name, machine in inventory.machines.items():
        table.add_row(plain(name), plain(_summary(machine)))
        versions = ", ".join(
            f"{library} {version}" for library, version in machine.versions.items()
        )
        table.add_row("", plain(versions, "dim"))
    for part, description in inventory.mpi.items():
        table.add_row(f"MPI {part}", plain(description))
    for thing, why in inventory.missing.items():
        table.add_row(plain(f"no {thing}"), plain(why, "yellow"))
    return table


def _summary(machine: MachineRecord) -> str:
    facts = machine.hardware
    if machine.type == "cpu":
        size = f"{facts['cores']} cores"
    else:
        size = f"{facts['multiprocessors']} SMs, compute capability {facts['compute_capability']}"
    return f"{facts['name']}, {size}, {format_bytes(int(facts['memory_nbytes']))}"
