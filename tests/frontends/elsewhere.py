"""Evaluating a graph in a new process, as a worker would."""

import pickle
import subprocess
import sys

import cloudpickle

from ape.graph.graph import program_of

_WORKER = """
import pickle, sys
program, outputs = pickle.load(sys.stdin.buffer)
data = dict(program.samples)
for node in program.nodes:
    data.update(zip(node.outputs, node.job.cpu_call("numpy")(*map(data.get, node.args))))
pickle.dump([data[name].tolist() for name in outputs], sys.stdout.buffer)
"""


def outputs_elsewhere(graph):
    """The outputs, as lists."""
    request = cloudpickle.dumps((program_of(graph), [graph.names[v] for v in graph.outputs]))
    return pickle.loads(subprocess.check_output([sys.executable, "-c", _WORKER], input=request))


def write_files(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
