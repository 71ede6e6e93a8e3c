"""Feeding a back end: checking each call's inputs, and keeping the state between calls."""

import copy
from collections.abc import Sequence
from typing import Any

import apecore
from ape.errors import ApeError, WrongTypeError
from ape.graph.program import Program
from ape.graph.protocols import Data
from ape.graph.record import GraphRecord
from ape.runtime.backends import Backend


class Caller:
    """Calls a back end with flat lists, whatever the graph's own library takes and gives."""

    def __init__(
        self, program: Program, record: GraphRecord, backend: Backend, output_gpu: int | None = None
    ) -> None:
        self.backend = backend
        self._name, self._output_gpu = record.name, output_gpu
        self._arrays, self._samples, staying = (
            program.frontend.arrays,
            program.samples,
            record.staying,
        )
        self._inputs, self._fed, self._updated = record.inputs, record.fed, list(record.updates)
        self._varying = [name for name in record.inputs if name not in staying]
        self._on_host = {
            n for n, needed in zip(self._fed, backend.needs_on_host, strict=True) if needed
        }
        self._resident = {name: self._samples[name] for name in staying}
        backend.keep(self._resident)
        self.reset()

    def outputs(self, inputs: Sequence[Any]) -> list[Data]:
        results = self.backend.call(self.fed(inputs))
        if count := len(self._updated):
            results, state = results[:-count], results[-count:]
            self._advance(state, results)
        return results if self._output_gpu is None else list(map(self._on_gpu, results))

    def reset(self) -> None:
        self._state = {name: self._arrays.copy(self._samples[name]) for name in self._updated}

    def fed(self, inputs: Sequence[Any]) -> list[Data]:
        """What the back end takes for these inputs. Resident ones that have changed are moved."""
        names = self._varying if len(inputs) == len(self._varying) else self._inputs
        if len(inputs) != len(names):
            raise WrongTypeError(
                f"{self._name} takes {len(names)} inputs ({', '.join(names)}), not {len(inputs)}"
            )
        fed, changed = dict(self._state), {}
        for name, given in zip(names, inputs, strict=True):
            if name not in self._resident:
                data = self._conformed(name, given)
                fed[name] = self._at_home(data) if name in self._on_host else data
            elif given is not self._resident[name]:
                changed[name], fed[name] = given, self._at_home(self._conformed(name, given))
        if changed:  # only now, so that a refused call changes nothing
            self.backend.keep({name: fed[name] for name in changed})
            self._resident |= changed
        return [fed[name] for name in self._fed]

    def _advance(self, state: Sequence[Data], outputs: Sequence[Data]) -> None:
        """Keep the next state. It shares no memory with the outputs, which a user may overwrite."""
        storage = self._arrays.storage
        given_away = set(map(storage, outputs))
        self._state = {
            name: copy.deepcopy(data) if storage(data) in given_away else data
            for name, data in zip(self._updated, map(self._at_home, state), strict=True)
        }

    def _conformed(self, name: str, given: object) -> Data:
        try:
            return self._arrays.conform(given, self._samples[name])
        except ApeError as error:
            raise type(error)(f"input {name}: {error}") from None

    def _at_home(self, data: Data) -> Data:
        on_gpu = isinstance(self._arrays.as_array(data), apecore.DeviceArray)
        return self._arrays.to_host(data) if on_gpu else data

    def _on_gpu(self, data: Data) -> Data:
        assert self._output_gpu is not None
        if isinstance(self._arrays.as_array(data), apecore.DeviceArray | None):
            return data
        with apecore.use_device(self._output_gpu):
            return self._arrays.to_gpu(data)
