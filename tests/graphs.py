"""Evaluating graphs with PyTensor itself and with ape, for comparing the two."""

import warnings

import numpy as np
import pytensor
from pytensor.compile.mode import Mode

import ape
from ape.graph.graph import program_of
from tests.placed import run_placed
from tests.samples import assert_matches

HOST = {"cpu": {"type": "cpu"}, "cpu-gpu": {"type": "gpu", "host": "cpu"}}


def by_pytensor(inputs, outputs, values):
    """PyTensor's Python code, on the graph as written."""
    with pytensor.config.change_flags(cxx=""), warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        function = pytensor.function(
            inputs, outputs, mode=Mode("vm", None), on_unused_input="ignore"
        )
        return function(*values)


def by_ape(graph, machine):
    return run_placed(graph, dict.fromkeys(graph.nodes, machine), ape.Cluster(HOST))


def has_gpu_form(task):
    return task.gpu_form_if_any() is not None


def random_placement(rng, graph, cluster):
    return {
        task.name: str(rng.choice(list(cluster.machines) if has_gpu_form(task) else cluster.cpus))
        for task in program_of(graph).nodes
    }


def assert_all_match(actual, expected):
    for one, other in zip(actual, expected, strict=True):
        assert_matches(one, other)
