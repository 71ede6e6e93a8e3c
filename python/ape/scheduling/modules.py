"""A plan by the model's modules, as accelerate and `torch.distributed.pipelining` take it."""

import importlib
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Set
from itertools import pairwise, takewhile
from typing import TYPE_CHECKING, Any

from ape.errors import InputError, check_known
from ape.graph.dicts.dag import check_mapping
from ape.graph.modules import parents
from ape.graph.record import GraphRecord
from ape.scheduling.lowering.prefetching import Streaming

if TYPE_CHECKING:
    from ape.scheduling.plan import Execution

Device = int | str


def weight_machines(graph: GraphRecord, placement: Mapping[str, str]) -> dict[str, str]:
    """By path, in order of use: where each parameter's or buffer's own module first reads it.

    One that nothing reads has "".
    """
    readers = defaultdict(list)
    for position, node in enumerate(graph.nodes):
        for value in node.inputs:
            readers[value].append((position, node))
    used = {}
    for path, value in graph.state_names.items():
        own = [each for each in readers[value] if each[1].module == path.rpartition(".")[0]]
        if found := own or readers[value]:
            used[path] = found[0]
    machines = {
        path: placement[used[path][1].name] for path in sorted(used, key=lambda p: used[p][0])
    }
    return machines | {path: "" for path in graph.state_names if path not in used}


def streamed_paths(
    graph: GraphRecord, machines: Mapping[str, str], streaming: Mapping[str, Streaming]
) -> dict[str, str]:
    """Those of `weight_machines` that are streamed there, each with its value's name."""
    streamed = {(gpu, v) for gpu, own in streaming.items() for block in own.blocks for v in block}
    values = graph.state_names
    return {path: values[path] for path, gpu in machines.items() if (gpu, values[path]) in streamed}


def device_map(
    execution: "Execution | None", devices: Mapping[str, Device] | None
) -> dict[str, Device]:
    execution = with_weights(execution)
    modules = dict(_outermost(_whole_layers(_offloaded(execution)), execution.home))
    devices = devices_for(execution, devices, set(modules.values()))
    return {path: devices[machine] for path, machine in modules.items()}


def devices_for(
    execution: "Execution", given: Mapping[str, Device] | None, machines: Set[str]
) -> dict[str, Device]:
    """Each machine's device: as given, or else "cpu" for home and a number for each of its GPUs."""
    check_mapping(given := {} if given is None else given, "`devices`")
    check_known(given, execution.machines, "`devices`", "machine")
    gpus = [name for name, machine in execution.machines.items() if machine.host == execution.home]
    devices = {execution.home: "cpu", **{name: index for index, name in enumerate(gpus)}, **given}
    for machine in sorted(machines - devices.keys()):
        raise InputError(
            f"a model's devices are one host's, so give `devices` a place for {machine}"
        )
    return {machine: devices[machine] for machine in machines}


def split_points(execution: "Execution | None", working: Set[str]) -> dict[str, Any]:
    """`working` has the machines that the plan gives nodes."""
    execution = with_weights(execution)
    used = {path: machine for path, machine in execution.weights.items() if machine}
    in_order = list(dict(_outermost(_whole_layers(used), execution.home)).items())
    starts = [after for before, after in pairwise(in_order) if before[1] != after[1]]
    for path, machine in starts:
        if path in execution.weights:
            raise InputError(
                f"the stage on {machine} begins at {path}, which is not a module: use `whole`"
            )
    stages = Counter(machine for _, machine in (*in_order[:1], *starts))
    if (again := next((machine for machine in stages if stages[machine] > 1), None)) is not None:
        raise InputError(
            f'the plan returns to {again}, so it is not a pipeline: use objective="throughput"'
        )
    hosts = {name: machine.host or name for name, machine in execution.machines.items()}
    for host in sorted({hosts[name] for name in working} - {hosts[name] for name in stages}):
        warnings.warn(f"no module begins on {host}, so its stage is left out", stacklevel=3)
    # PyTorch compares these with its own constants. Nothing else in a plan needs it installed.
    beginning = importlib.import_module("torch.distributed.pipelining").SplitPoint.BEGINNING
    return {_first_called(path, used): beginning for path, _ in starts}


def _first_called(module: str, weights: Iterable[str]) -> str:
    """A `ModuleList` is never called, so PyTorch can only cut at its first member that is.

    >>> _first_called("decoder", ["decoder.0.1.up.weight"])
    'decoder.0.1'
    """
    first = next(path for path in weights if path.startswith(f"{module}."))
    *inner, _ = first.removeprefix(f"{module}.").split(".")
    return ".".join([module, *takewhile(str.isdigit, inner)])


def with_weights(execution: "Execution | None") -> "Execution":
    """The execution, if it says where a model's weights are."""
    if execution is None or not any(execution.weights.values()):
        raise InputError(
            "the plan names no modules' weights; make it from a new profile of a PyTorch model"
        )
    return execution


def _offloaded(execution: "Execution") -> dict[str, str]:
    """`weights`, with a module that has a streamed one on its host, as accelerate offloads it."""
    streaming = {path.rpartition(".")[0] for path in execution.streamed_weights}
    return {
        path: machine and (execution.machines[machine].host or machine)
        if path.rpartition(".")[0] in streaming
        else machine
        for path, machine in execution.weights.items()
    }


def _whole_layers(weights: Mapping[str, str]) -> dict[str, str]:
    """Both libraries run a module that has no submodules in one place."""
    holders = {parent for path in weights for parent in ("", *parents(path)[:-2])}
    firsts, found = dict[str, str](), {}
    for path, machine in weights.items():
        module = path.rpartition(".")[0]
        found[path] = machine if module in holders else firsts.setdefault(module, machine)
        if machine and found[path] != machine:
            warnings.warn(
                f"the plan splits {module}, and this puts all of it on {found[path]}: use `whole`",
                stacklevel=4,
            )
    return found


def _outermost(weights: Mapping[str, str], home: str) -> Iterator[tuple[str, str]]:
    """The fewest paths that cover the weights. Unused ones go with others, or stay at home."""
    machines = defaultdict[str, set[str]](set)
    for path, machine in weights.items():
        for parent in ("", *parents(path)):
            machines[parent] |= {machine} - {""}
    for path in weights:
        outermost = next(each for each in ("", *parents(path)) if len(machines[each]) <= 1)
        yield outermost, min(machines[outermost], default=home)
