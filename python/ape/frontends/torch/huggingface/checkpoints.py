"""The weights that `save_pretrained` renames, splits or transposes, as the model has them."""

import copy
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from transformers import core_model_loading as loading
from transformers.conversion_mapping import get_model_conversion_mapping

from ape.errors import InputError, summarise
from ape.frontends.torch.safetensors_files import PLAIN_FLOATS, SavedTensor


class _Model(NamedTuple):
    """All that a converter asks of a model, in a form that can be sent to a worker."""

    config: Any
    on_meta: Mapping[str, torch.Tensor]

    def get_parameter(self, path: str) -> torch.Tensor:
        return self.on_meta[path]


class _Conversion(NamedTuple):
    """Makes the weight at `path`, and any that are saved with it, from one or more tensors."""

    path: str
    converter: Any
    model: _Model
    sources: Sequence[tuple[str, SavedTensor]]  # each with the converter's pattern that it matches

    def results(self) -> Iterator[tuple[str, SavedTensor]]:
        """Converting on the meta device gives their paths and shapes."""
        tensors = [tensor for _, tensor in self.sources]
        worst = min(tensors, key=lambda tensor: tensor.dtype in PLAIN_FLOATS)
        for path, made in self._convert(lambda x: torch.empty(x.shape, device="meta")).items():
            yield path, worst._replace(shape=tuple(made.shape), read=partial(self._read, path))

    def _read(self, path: str) -> torch.Tensor:
        return self._convert(lambda tensor: tensor.read())[path]

    def _convert(self, get: Callable[[SavedTensor], torch.Tensor]) -> dict[str, torch.Tensor]:
        converter = copy.deepcopy(self.converter)
        for pattern, tensor in self.sources:
            converter.collected_tensors[pattern].append(get(tensor))
        try:
            made = converter.convert(self.path, model=self.model, config=self.model.config)
        except (RuntimeError, ValueError, LookupError) as error:
            raise InputError(
                f"transformers can't make {self.path} from the files: {summarise(error)}"
            ) from None
        return {path: each[0] if isinstance(each, list) else each for path, each in made.items()}


def converted(model: Any, saved: Mapping[str, SavedTensor]) -> dict[str, SavedTensor]:
    """By path in the model, following the same rules as `from_pretrained`."""
    rules = get_model_conversion_mapping(model)
    renamings = [rule for rule in rules if isinstance(rule, loading.WeightRenaming)]
    converters = [rule for rule in rules if isinstance(rule, loading.WeightConverter)]
    state = {path: tensor.to("meta") for path, tensor in model.state_dict().items()}
    found, sources, prefix = dict[str, SavedTensor](), defaultdict(list), model.base_model_prefix
    for name in sorted(saved, key=loading.dot_natural_key):  # expert 10 comes after expert 2
        path, pattern = loading.rename_source_key(name, renamings, converters, prefix, state)
        if path not in state:
            found.setdefault(name, saved[name])
        elif pattern is None:
            found[path] = saved[name]
        else:
            sources[path].append((pattern, saved[name]))
    by_pattern = {pattern: each for each in converters for pattern in each.source_patterns}
    outline = _Model(model.config, state)
    for path, own in sources.items():
        found.update(_Conversion(path, by_pattern[own[0][0]], outline, own).results())
    return found
