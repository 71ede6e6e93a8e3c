import copy
import pickle

import cloudpickle
import pytest

import ape
from ape.graph.graph import program_of
from tests.frontends.torch import models
from tests.frontends.torch.models import F, Function, assert_close, evaluate, nn, result_of, torch


def scrambled(data):
    """Other strides than any that were traced."""
    if not isinstance(data, torch.Tensor):
        return data
    axes = list(reversed(range(data.ndim)))
    return data.permute(axes).clone(memory_format=torch.contiguous_format).permute(axes)


def jobs_of(graph):
    return {node.name: node.job for node in program_of(graph).nodes}


@pytest.mark.parametrize("name", models.NAMES)
def test_jobs_compute_what_the_model_does_whatever_the_strides(name):
    model, args, kwargs = models.build(name)
    graph, expected = ape.from_torch(model, args, kwargs), model(*args, **kwargs)
    assert_close(result_of(graph, evaluate(graph, carry=scrambled)), expected)
    if name != "regions":  # its autocast is for CPUs, and the baseline may be on a GPU
        models.assert_matches(graph, graph.calling.result(graph.baseline.prepare()()), expected)

    data = evaluate(graph)
    arrived = pickle.loads(cloudpickle.dumps(program_of(graph), protocol=5))
    for node, clone in zip(program_of(graph).nodes, arrived.nodes, strict=True):
        assert node.job.signature == clone.job.signature
        given = [data[name] for name in node.args]
        before = list(map(graph.frontend.arrays.digest, given))
        outputs = clone.job.cpu_call("numpy")(*given)
        assert list(map(graph.frontend.arrays.digest, given)) == before
        blocks = {
            graph.frontend.arrays.storage(arg) for arg in given if isinstance(arg, torch.Tensor)
        }
        for position, output in enumerate(outputs):
            assert not getattr(output, "requires_grad", False)
            assert (
                graph.frontend.arrays.storage(output) not in blocks or position in node.job.aliases
            )


def test_nodes_are_the_kernels_that_the_model_runs_and_know_their_modules():
    graph = ape.from_torch(*models.build("residual"))
    assert {name: job.module for name, job in jobs_of(graph).items()} == {
        "conv2d_1": "block.0",
        "batch_norm_1": "block.1",
        "relu_1": "block.2",
        "add_1": "",
        "adaptive_avg_pool2d_1": "",
        "flatten_1": "",
        "linear_1": "head",
    }


def test_a_program_that_pytorch_made_functional_gets_its_eager_kernels_back():
    model, args, _ = models.build("residual")
    graph = ape.from_torch(torch.export.export(model, args).run_decompositions({}))
    assert graph.nodes[:4] == ["conv2d_1", "batch_norm_1", "relu_1", "add_1"]
    assert jobs_of(graph)["batch_norm_1"].args[-1] is True  # it may use cuDNN
    assert_close(result_of(graph, evaluate(graph)), model(*args))


def test_tied_parameters_are_one_resident_value():
    graph = ape.from_torch(*models.build("language"))
    nodes = {node.name: node for node in program_of(graph).nodes}
    assert nodes["embedding_1"].args[0] == nodes["linear_2"].args[1] == "words.weight"
    assert set(graph.samples) - graph.resident == {"ids"}
    assert len(graph.resident) == 6


def test_buffers_and_random_draws_advance_as_the_models_own_and_leave_it_alone():
    model, (x,), _ = models.build("residual")
    original, seed = copy.deepcopy(model.train()), torch.get_rng_state()
    graph = ape.from_torch(model, (x,))
    state, results = {}, []
    for _ in range(2):
        data = evaluate(graph, state=state)
        state = {old: data[graph.names[new]] for old, new in graph.updates.items()}
        results.append(result_of(graph, data))
    assert torch.equal(torch.get_rng_state(), seed)
    assert model.training and all(each.requires_grad for each in model.parameters())
    torch.testing.assert_close(model.state_dict(), original.state_dict(), rtol=0, atol=0)
    assert_close(results, [original(x), original(x)])
    assert_close(state["block.1.running_var"], original.block[1].running_var)
    [random] = [job for job in jobs_of(graph).values() if job.random]
    with pytest.raises(NotImplementedError, match=r"random numbers.*model.eval"):
        random.gpu_form()


def test_an_argument_is_never_overwritten_even_if_it_is_passed_twice():
    x = torch.ones(3)
    graph = ape.from_torch(Function(lambda a, b: a.mul_(2) - b), (x, x))
    assert result_of(graph, evaluate(graph, [x, 5 * x])).tolist() == [-3] * 3
    assert [graph.baseline.prepare()()[0].tolist() for _ in range(2)] == [[1] * 3] * 2
    assert x.tolist() == [1] * 3


def test_a_graph_is_called_as_its_model_is():
    x, y, z = (torch.full((2,), float(n)) for n in range(3))
    model = Function(lambda pair, *, by, plus: pair["a"] * by + pair["b"][0] + plus)
    calling = ape.from_torch(model, ({"a": x, "b": [y]},), {"by": 2, "plus": z}).calling
    inputs = calling.inputs(({"b": [y], "a": x},), {"plus": z, "by": 2})
    assert list(map(id, inputs)) == [id(x), id(y), id(z)]
    with pytest.raises(ape.ApeError, match=r"exported with \w*by=2, not 3"):
        calling.inputs(({"a": x, "b": [y]},), {"by": 3, "plus": z})
    with pytest.raises(TypeError, match=r"takes \({'a': _, 'b': \[_\]}, by=_, plus=_\).*\(_\)"):
        calling.inputs((x,), {})


def test_numbers_stay_on_the_host_and_indices_steer():
    graph = ape.from_torch(*models.build("depending_on_values"))
    jobs = jobs_of(graph)
    assert jobs["item_1"].gpu_form().host_outputs == {0}
    assert jobs["add_1"].gpu_form().host_args == {1}
    value_dependent_args = {
        name: jobs[name].value_dependent_args() for name in ("index_1", "add_1", "gt_1")
    }
    assert value_dependent_args == {"index_1": [1], "add_1": [1], "gt_1": []}


def test_an_assertion_of_the_model_still_holds():
    def pick(x, n):
        torch._check((index := n.item()) == 2)
        return x * index

    graph = ape.from_torch(Function(pick), (torch.ones(3), torch.tensor(2)))
    with pytest.raises(RuntimeError, match="assertion failed"):
        evaluate(graph, [torch.ones(3), torch.tensor(1)])


def test_a_device_argument_means_wherever_the_node_runs():
    job = jobs_of(ape.from_torch(*models.build("language")))["arange_1"]
    assert job._call_on("meta")()[0].is_meta
    assert job.cpu_call("numpy")()[0].is_cpu


def test_the_math_mode_is_in_signatures_and_travels(request):
    case = nn.Linear(2, 2), (torch.ones(2),)
    exact = ape.from_torch(*case)
    request.addfinalizer(exact.frontend.mode.adopt)
    torch.backends.cuda.matmul.fp32_precision = "tf32"
    torch.backends.cudnn.benchmark = True
    coarse = ape.from_torch(*case)
    assert jobs_of(exact)["linear_1"].signature != jobs_of(coarse)["linear_1"].signature
    assert (exact.frontend.epsilon, coarse.frontend.epsilon) == (2**-23, 2**-10)
    for graph in (exact, coarse):
        pickle.loads(pickle.dumps(graph.frontend))
        assert torch.backends.cudnn.benchmark == (graph is coarse)
        assert (torch.backends.cuda.matmul.fp32_precision == "tf32") == (graph is coarse)


def test_a_program_with_dynamic_shapes_takes_any_that_it_allows():
    model, rows = Function(lambda x: x.view(x.shape[0] * 2, -1) + 1), torch.export.Dim("n", max=9)
    program = torch.export.export(model, (torch.ones(3, 4),), dynamic_shapes=(({0: rows},),))
    graph = ape.from_torch(program, (torch.ones(5, 4),))
    assert result_of(graph, evaluate(graph)).shape == (10, 2)
    with pytest.raises(ape.ApeError, match=r"other arguments.*9"):
        ape.from_torch(program, (torch.ones(12, 4),))
    with pytest.raises(ape.ApeError, match="float64, but was exported as"):
        ape.from_torch(program, (torch.ones(5, 4).double(),))


def branching(x):
    return x if x.sum() > 0 else -x


def looping(x):
    return torch.while_loop(lambda y: y.sum() < 9, lambda y: (y * 2,), (x,))


@pytest.mark.parametrize(
    ("model", "args", "cause"),
    [
        (Function(branching), None, r"(?s)can't export Function: .*x.sum\(\) > 0.*torch.where"),
        (Function(looping), None, "can't place `while_loop`"),
        (Function(lambda x: x[1:].as_strided((2,), (1,))), None, "outside this slice"),
        (Function(lambda x: None), None, "returns no tensor"),
        (nn.Linear(5, 2), None, r"(?s)can't export Linear.*Check that `model"),
        (F.relu, None, "must be a torch.nn.Module"),
        (nn.ReLU(), {"input": 1}, "go in `kwargs`"),
    ],
)
def test_a_model_that_cannot_be_placed_is_explained(model, args, cause, capsys):
    with pytest.raises(ape.ApeError, match=cause):
        ape.from_torch(model, args or (torch.ones(3),))
    assert "def forward" not in capsys.readouterr().err
