import pytest

import ape
from tests.frontends.torch.models import Function, assert_matches, evaluate, nn, result_of, torch


def assert_both_give(graph, expected):
    assert_matches(graph, result_of(graph, evaluate(graph)), expected)
    assert_matches(graph, graph.calling.result(graph.baseline.prepare()()), expected)
    assert_matches(graph, graph.calling.result(graph.baseline.reference()), expected)


@pytest.mark.parametrize(
    "change", [nn.Module.eval, nn.Module.double, lambda m: m(torch.rand(3, 2))]
)
def test_a_model_that_changed_after_import_is_no_reference(change):
    model = nn.BatchNorm1d(2)
    graph = ape.from_torch(model, (torch.rand(3, 2),))
    assert graph.baseline.reference() is not None
    change(model)
    assert graph.baseline.reference() is None


def test_samples_keep_their_gaps_and_repeats():
    def forward(*tensors):
        return [tensor + tensor.contiguous().add_(1) for tensor in tensors]

    samples = torch.zeros(3, 4)[1:, :2], torch.zeros(2).expand(3, 2)
    assert_both_give(ape.from_torch(Function(forward), samples), forward(*samples))


@pytest.mark.parametrize("sample", [torch.ones(4, 8)[:, ::2], torch.ones(9)[1:]])
def test_a_sample_that_is_a_slice_is_not_read_by_address(sample):
    with pytest.raises(ape.ApeError, match="outside this slice"):
        ape.from_torch(Function(lambda x: x.as_strided((2, 2), (2, 1), 1)), (sample,))


def test_it_draws_what_the_graph_does_and_leaves_the_generator_alone():
    x = torch.ones(8).expand(8, 8)
    graph = ape.from_torch(nn.Dropout(), (x,))
    expected, random_state = nn.Dropout()(x), torch.get_rng_state()
    assert_both_give(graph, expected)
    transferred = torch.ones(8, 8).t()
    assert_matches(graph, result_of(graph, evaluate(graph, [transferred])), expected)
    assert torch.equal(torch.get_rng_state(), random_state)


@pytest.mark.filterwarnings("ignore:.*(weight_norm|The tensor attribute)")
def test_a_model_may_hold_a_tensor_with_a_history():
    model, x = nn.utils.weight_norm(nn.Linear(4, 4)), torch.ones(4)
    assert_both_give(ape.from_torch(model, (x,)), model(x))


@pytest.mark.parametrize("model", [nn.Identity(), nn.ReLU(inplace=True)])
def test_a_program_may_return_or_overwrite_an_argument_called_input(model):
    x = torch.tensor([-1.0, 1])
    program = torch.export.export(model, (x,)).run_decompositions({})
    assert_both_give(ape.from_torch(program), model(x.clone()))
