"""A graph as a flat list of jobs joined by names, which pickles at any depth."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ape.errors import NoGpuFormError
from ape.graph.protocols import ArrayBackend, Data, Frontend, GpuForm, Job


@dataclass(frozen=True, slots=True)
class ProgramNode:
    name: str
    job: Job
    args: tuple[str, ...]
    outputs: tuple[str, ...]

    @property
    def bases(self) -> dict[int, int]:
        """For each output that may lie in an argument's memory, that argument's position."""
        return {**self.job.aliases, **self.job.overwrites}

    def writable(self, args: Sequence[Data], arrays: ArrayBackend) -> list[Data]:
        """The arguments, with a copy of each that the job overwrites."""
        written = self.job.overwrites.values()
        return [arrays.copy(data) if i in written else data for i, data in enumerate(args)]

    def gpu_form_if_any(self) -> GpuForm | None:
        """The job's GPU form, or None if it has none."""
        try:
            return self.job.gpu_form()
        except NoGpuFormError:
            return None


@dataclass(frozen=True)
class Program:
    nodes: tuple[ProgramNode, ...]  # in topological order
    samples: Mapping[str, Data]
    seeded: frozenset[str]
    frontend: Frontend

    @property
    def is_cacheable(self) -> bool:
        """Whether it holds no user's op, whose code may have changed by the next run."""
        return all(node.job.user_op is None for node in self.nodes)

    def __reduce__(self) -> tuple[Any, ...]:
        packed = {name: self.frontend.arrays.pack(data) for name, data in self.samples.items()}
        return Program, (self.nodes, packed, self.seeded, self.frontend)
