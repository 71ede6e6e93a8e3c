"""Real steps through `ape.function`, against PyTorch's own loop."""

import copy
import random
from functools import partial

import pytest

import ape
from ape.graph.recording import record_graph
from ape.scheduling.schedulers import orders
from tests.frontends.torch.models import F, Stateful, nn, torch
from tests.frontends.torch.training.cases import (
    ADAM,
    ADAMW,
    MODELS,
    SGD,
    assert_trains_alike,
    build,
    own_loop,
    scattered,
    step_graph,
)
from tests.made_up import plan_for, profile_of
from tests.manual import examples


@pytest.fixture(autouse=True)
def _small_buckets(monkeypatch):
    monkeypatch.setattr("ape.frontends.torch.training.optimizers.BUCKET_ELEMENTS", 64)


def check(model, batches, tolerances=None, checkpoint=None, **options):
    graph = step_graph(model, batches[0], checkpoint=checkpoint, **options)
    expected = own_loop(model, batches, **options)
    with ape.function(graph, plan_for(graph)) as f:
        assert_trains_alike(f, batches, expected, **tolerances or {})
    return graph


@pytest.mark.mpi
@pytest.mark.parametrize(
    ("name", "optimizer"), [("mlp", SGD), ("convnet", ADAM), ("transformer", ADAMW)]
)
def test_twenty_steps_scattered_over_two_workers(name, optimizer):
    model, batches = build(name, dropout=0.1)
    graph, cluster = step_graph(model, batches[0], optimizer), ape.local_cluster(2)
    expected, plan = own_loop(model, batches, optimizer), scattered(graph, cluster)
    homes = {plan.placement[nodes[-1]] for nodes in record_graph(graph).writers.values()}
    assert len(homes) == 2 or name == "mlp"
    with ape.function(graph, plan, cluster) as f:
        assert_trains_alike(f, batches, expected)


@pytest.mark.parametrize("name", MODELS)
def test_no_order_lets_an_update_overtake_a_node_that_reads_its_parameters(name):
    model, batches = build(name, steps=3)
    graph, expected = step_graph(model, batches[0]), own_loop(model, batches)
    record, profile = (
        record_graph(graph),
        profile_of(graph, ape.local_cluster(), real_hardware=True),
    )
    for seed in range(4):
        shuffled = random.Random(seed).sample(graph.nodes, len(graph.nodes))
        eager = sorted(shuffled, key=lambda node: record.by_name[node].phase != "optimizer")
        order = orders.nearest_to_listed({node: record.parents[node] for node in eager})
        with ape.function(graph, ape.place(profile, dict.fromkeys(order, "local"), order)) as f:
            assert_trains_alike(f, batches, expected)


def two_groups(parameters):
    first, *others = parameters
    return ADAMW([{"params": [first], "lr": 0.1, "weight_decay": 0}, {"params": others}])


@pytest.mark.parametrize(
    "optimizer",
    [
        partial(torch.optim.SGD, lr=0.1),
        partial(SGD, nesterov=True, weight_decay=0.01, foreach=True),
        partial(SGD, nesterov=True, foreach=True),
        partial(SGD, fused=True, maximize=True, lr=0.001),
        partial(ADAM, amsgrad=True, weight_decay=0.01),
        partial(ADAM, foreach=True, betas=(0.5, 0.8)),
        partial(ADAMW, fused=True),
        two_groups,
    ],
)
def test_optimisers_and_their_options(optimizer):
    check(*build("mlp"), optimizer=optimizer)


@pytest.mark.parametrize("name", MODELS)
def test_clipping(name):
    check(*build(name, steps=5), max_grad_norm=0.1)


@pytest.mark.parametrize(
    ("name", "pattern"), [("convnet", "layers.[03]"), ("transformer", "layers.[12]")]
)
def test_checkpointing_repeats_the_same_draws(name, pattern):
    model, batches = build(name, steps=4, dropout=0.3)
    graph = step_graph(model, batches[0], checkpoint=pattern)
    reference = copy.deepcopy(model)
    for at in (int(pattern[-3]), int(pattern[-2])):
        layer = reference.layers[at]
        layer.forward = partial(checkpointed, layer)
    with ape.function(graph, plan_for(graph)) as f:
        assert_trains_alike(f, batches, own_loop(reference, batches))
    assert len(graph.nodes) > len(step_graph(model, batches[0]).nodes)


def checkpointed(layer, x):
    return torch.utils.checkpoint.checkpoint(type(layer).forward, layer, x, use_reentrant=False)


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_models_own_checkpoints(reentrant):
    def forward(self, x):
        return torch.utils.checkpoint.checkpoint(self.inner, self.first(x), use_reentrant=reentrant)

    inner = nn.Sequential(nn.Linear(3, 3), nn.Dropout(), nn.Tanh())
    model = Stateful(forward, first=nn.Linear(3, 3), inner=inner)
    check(model, [(x,) for x in torch.randn(4, 2, 3)], loss=torch.sum)


@pytest.mark.parametrize("name", MODELS)
def test_autocast(name):
    tolerances = {"rtol": 0.05, "atol": 0.05}
    graph = check(*build(name, steps=3), tolerances, autocast=torch.bfloat16)
    profile = profile_of(graph, ape.local_cluster())
    dtypes = {
        profile.node(n).op: profile.value(profile.node(n).outputs[0]).dtype for n in profile.nodes
    }
    assert (dtypes["aten.addmm"], dtypes["aten._log_softmax"]) == ("bfloat16", "bfloat16")
    assert dtypes.get("aten.native_layer_norm", "float32") == "float32"


def test_frozen_parameters_get_no_gradient_and_stay_as_they_are():
    model, batches = build("convnet", steps=3)
    model.layers[0].requires_grad_(False).eval()
    record = record_graph(check(model, batches, optimizer=ADAMW))
    assert not any(n.phase == "backward" and n.module.startswith("layers.0") for n in record.nodes)
    assert not any("layers.0" in value for value in record.updates)


def through_views(self, x):
    y = self.linear(x)
    y[:, 1:].mul_(2)
    y[0] = 1
    first = y[1]
    y.relu_()
    return (y + 1).unsqueeze_(0).mean(1).sum() + first.square().sum()


def through_a_transposed_view(self, x):
    y = self.linear(x).mT * 2
    y[1:].mul_(x[:, 0])
    return y.square().mean()


def with_buffers(self, x):
    self.mean.mul_(0.9).add_(x.mean(0), alpha=0.1)
    self.count = self.count + 1
    return (self.linear(x - self.mean) * self.count).square().mean()


def on_known_values(self, x):
    rows = torch.arange(len(x))
    assert (rows.diff() == 1).all()
    return F.mse_loss(self.linear(x[: rows.max().item()]), torch.tensor([[1.0, 2, 3]] * 3))


def with_no_layerdrop(self, x):
    torch.div(x.mean(0), 2, out=self.mean)
    return x.sum() if torch.rand([]) < 0.0 else self.linear(x - self.mean).square().sum()


def with_one_query_for_the_batch(self, x):
    keys = self.linear(x).view(2, 1, 2, 3)
    return F.scaled_dot_product_attention(self.linear.weight[None, None], keys, keys).mean()


def with_a_penalty_through_unfused_attention(self, x):
    y = self.linear(x)[None, None]
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        attended = F.scaled_dot_product_attention(y, y, y).square().sum()
    return torch.autograd.grad(attended, y, create_graph=True)[0].square().mean()


def dropping_half_the_rows(self, x):
    return (self.linear(x) * x.new_empty(4, 1).bernoulli_(0.5)).square().mean()


def through_complex_numbers(self, x):
    z = torch.fft.fft(self.linear(x)) * torch.fft.fft(x)
    return (z.conj().imag + 2 * z.imag + z.real).square().mean()


@pytest.mark.parametrize(
    "forward",
    [
        through_views,
        through_complex_numbers,
        with_one_query_for_the_batch,
        with_a_penalty_through_unfused_attention,
        dropping_half_the_rows,
        through_a_transposed_view,
        with_buffers,
        on_known_values,
        with_no_layerdrop,
    ],
)
def test_what_models_do_beside_calling_layers(forward):
    buffers = {"mean": torch.zeros(3), "count": torch.tensor(0)}
    model = Stateful(forward, buffers, linear=nn.Linear(3, 3))
    check(model, [(x,) for x in torch.randn(4, 4, 3)], optimizer=ADAM)


def test_a_loss_may_hold_its_targets_and_look_up_the_parameters():
    model, targets = nn.Linear(3, 2), torch.randn(4, 2)
    x = torch.randn(4, 3)
    expected = F.mse_loss(model(x), targets) + model.weight.norm()
    graph = step_graph(model, (x,), loss=lambda y: F.mse_loss(y, targets) + model.weight.norm())
    with ape.function(graph, plan_for(graph)) as f:
        torch.testing.assert_close(f(x), expected.detach())
        assert f(x) < expected
    assert ape.run(graph, plan_for(graph)).mismatches == () and model.weight.grad is None


def test_the_model_and_its_optimiser_are_left_as_they_were_and_training_goes_on_from_there():
    model, batches = build("convnet", steps=6)
    losses, trained = own_loop(model, batches, ADAM)
    optimizer = ADAM(model.parameters())
    for batch in batches[:2]:
        model(*batch).backward()
        optimizer.step()
        optimizer.zero_grad()
    before = copy.deepcopy((model.state_dict(), optimizer.state_dict()["state"]))
    parameters, random_state = list(model.parameters()), torch.get_rng_state()
    graph = step_graph(model, batches[0], optimizer)
    with ape.function(graph, plan_for(graph)) as f:
        assert_trains_alike(f, batches[2:], (losses[2:], trained))
        assert f.state(optimizer=True)["optimizer.step"] == 6
        f.reset()
        torch.testing.assert_close(f(*batches[2]), losses[2])
    torch.testing.assert_close((model.state_dict(), optimizer.state_dict()["state"]), before)
    assert all(
        a is b and a.grad is None for a, b in zip(model.parameters(), parameters, strict=True)
    )
    assert torch.equal(torch.get_rng_state(), random_state)


def test_a_step_that_fails_before_any_write_can_be_tried_again_and_one_after_says_so():
    for name, says in (("mlp", "out of bounds[.]?$"), ("convnet", "partly updated")):
        model, [(x, targets)] = build(name, steps=1)
        graph = step_graph(model, (x, targets))
        with ape.function(graph, plan_for(graph)) as f:
            with pytest.raises(ape.ApeError, match=says):
                f(x, targets + 99)
            if name == "convnet":
                with pytest.raises(ape.ApeError, match=says):
                    f.state()
                f.reset()
            assert_trains_alike(f, [(x, targets)], own_loop(model, [(x, targets)]))


def test_state_never_moves_if_all_nodes_share_a_machine():
    model, batches = build("convnet", steps=1)
    graph = step_graph(model, batches[0], ADAM)
    profile = profile_of(graph, ape.Cluster({"home": {}, "far": {}}))
    moved = {each.value for each in ape.place(profile, dict.fromkeys(graph.nodes, "far")).transfers}
    assert moved == {"x", "targets", "optimizer.step", "add_3", "nll_loss_forward_1.0"}


@pytest.mark.parametrize("name", ["convnet", "transformer"])
def test_a_profile_is_scheduled_run_and_checked_against_pytorch(name):
    model, batches = build(name, steps=1, dropout=0.1)
    graph = step_graph(model, batches[0], ADAMW, max_grad_norm=1.0)
    profile = ape.profile(graph)
    assert not any(profile.cost(node, "local").reason for node in profile.nodes)
    result = ape.run(graph, ape.schedule(profile), baseline=True)
    assert result.mismatches == () and result.record.baseline_seconds > 0
    torch.testing.assert_close(result.outputs, own_loop(model, batches)[0][0])


def test_the_manuals_example_runs():
    exec(examples("training.md", "python"), namespace := {})
    assert namespace["losses"][-1] < namespace["losses"][0]
