"""What scheduling needs to know of a node, apart from its cost."""

from ape.costs.records import NodeRecord
from ape.errors import NoGpuFormError
from ape.graph.program import Task


def outline(task: Task, signature: str = "") -> NodeRecord:
    try:
        form = task.job.gpu_form()
        on_host = tuple(sorted(form.host_args)), tuple(sorted(form.host_outputs))
    except NoGpuFormError:
        on_host = (), ()
    views = {task.outputs[view]: task.args[base] for view, base in task.job.aliases.items()}
    op, module = task.job.description, task.job.module
    return NodeRecord(task.name, op, signature, task.args, task.outputs, views, *on_host, module)
