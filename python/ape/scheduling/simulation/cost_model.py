"""A profile's figures, as the simulator asks for them."""

from typing import NamedTuple

from ape.costs.overheads import Overheads
from ape.costs.profile import Profile
from ape.costs.records import Cost
from ape.graph.routes import Ends
from ape.scheduling.lowering.steps import BULKY_COPY_NBYTES, Slot


class CopyPrice(NamedTuple):
    """The parts of a GPU copy's time. The last two leave out what the smallest copy takes."""

    host: float  # for starting it
    wire: float
    collecting: float  # the host's, for taking a small download out of its pinned buffer


class CostModel:
    def __init__(self, profile: Profile) -> None:
        record = profile.record
        self.graph, self.home, self.links = record.graph, record.home, profile.links
        self.overheads = {name: record.overheads.get(name, Overheads()) for name in record.machines}
        self.costs: dict[str, dict[str, Cost]] = {
            machine: {node.name: costs[node.signature] for node in record.graph.nodes}
            for machine, costs in record.costs.items()
        }
        self.views = {v: base for node in record.graph.nodes for v, base in node.views.items()}
        self._makers = {value: node for node in record.graph.nodes for value in node.outputs}
        self._machines = record.machines
        self._copies: dict[tuple[Ends, int], CopyPrice] = {}

    def replayed(self, node: str, gpu: str) -> float:
        """The node's time in a CUDA graph, with the gap that follows it."""
        cost = self.costs[gpu][node]
        if cost.replayed_seconds is not None:
            return cost.replayed_seconds
        return cost.seconds and cost.seconds + self.overheads[gpu].replay_gap_seconds

    def gathering(self, slot: Slot) -> float:
        """The host's time to close a view's gaps, before it moves from where it was made."""
        node, host = self._makers.get(slot.value), self._machines[slot.machine].host
        if node is None or self.costs[slot.machine][node.name].copies:
            return 0.0
        times = self.costs[host or slot.machine][node.name].gather_seconds
        seconds = dict(zip(node.outputs, times, strict=False)).get(slot.value, 0.0)
        # A GPU does it with a kernel.
        return self.overheads[slot.machine].launch_seconds if host and seconds else seconds

    def copy(self, ends: Ends, nbytes: int) -> CopyPrice:
        if (ends, nbytes) not in self._copies:
            link = self.links[ends]
            rest = wire = max(self._unattended(ends, nbytes) - self._unattended(ends, 0), 0.0)
            if link.type == "fromgpu" and nbytes < BULKY_COPY_NBYTES:
                largest = link.points[-1]
                wire = min(rest, nbytes * largest.seconds / largest.nbytes)
            self._copies[ends, nbytes] = CopyPrice(link.host_seconds(nbytes), wire, rest - wire)
        return self._copies[ends, nbytes]

    def latency(self, gpu: str, host: str) -> float:
        """From queueing work on an idle GPU until the host has its result, less the work."""
        return max(self._unattended((gpu, host), 0) - self.overheads[gpu].download_seconds, 0.0)

    def _unattended(self, ends: Ends, nbytes: int) -> float:
        link = self.links.get(ends)
        return link.seconds(nbytes) - link.host_seconds(nbytes) if link and link.points else 0.0
