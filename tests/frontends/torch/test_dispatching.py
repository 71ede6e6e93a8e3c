"""`ape.dispatch`, against the same model left alone. Without a GPU, the CPU takes its place."""

import copy

import pytest

import ape
from ape.costs.records import Cost
from tests.frontends.torch.models import F, nn, torch
from tests.made_up import profile_of

WIDTH = 256
WEIGHT_NBYTES = 4 * WIDTH * WIDTH
HOST = ape.Cluster({"local": {}, "local-gpu": {"type": "gpu", "host": "local"}})
X = torch.randn(2, 3, WIDTH)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def devices(request):
    return {"local-gpu": request.param}


class Net(nn.Module):
    def __init__(self, width=WIDTH):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(width, width) for _ in range(12))
        self.norm, self.scale = nn.LayerNorm(width), torch.full((width,), 2.0)
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x, order=range(12)):
        self.calls += 1
        for n in order:
            x = x + self.layers[n](self.norm(x)) * self.scale
        return x


def plan_for(model, weights, args=X, kwargs=None, **options):
    """Under a cap of so many weights, with a CPU too slow to help."""

    def cost(task, kind):
        return Cost(seconds=1e-4 if kind == "gpu" else 1.0, samples=9)

    profile = profile_of(ape.from_torch(model, args, kwargs), HOST, cost)
    return ape.schedule(profile, memory={"local-gpu": weights * WEIGHT_NBYTES}, **options)


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-3)


@pytest.fixture(scope="module")
def plan():
    return plan_for(Net(), 6.5, pins={"layers.4": "local"})


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, torch.enable_grad])
def test_any_shape_gives_the_models_own_results_and_the_model_is_restored(plan, devices, mode):
    assert plan.execution.streamed_weights and plan.execution.weights["layers.4.weight"] == "local"
    twin = copy.deepcopy(model := Net())
    before = model.state_dict(keep_vars=True)
    with ape.dispatch(model, plan, devices), mode():
        assert {p.device.type for p in model.parameters()} == {devices["local-gpu"]}
        for x in (X, X[0], torch.randn(5, 7, WIDTH)):
            assert_close(model(x), twin(x).detach())
    assert all(now is before[name] for name, now in model.state_dict(keep_vars=True).items())
    assert model.calls == 3 and model.scale.is_cpu and not model._forward_pre_hooks
    assert model(X).requires_grad


@pytest.mark.parametrize("weights", [1.5, 2.7, 6.5])
def test_weights_may_be_read_in_any_order_and_from_anywhere(devices, weights):
    twin = copy.deepcopy(model := Net())
    with ape.dispatch(model, plan_for(model, weights), devices), torch.no_grad():
        for order in ([11, 3, 3, 7, 0], range(11, -1, -1), range(12)):
            assert_close(model(X, order), twin(X, order))
        views, own = ([layer.weight.T[1:] for layer in each.layers] for each in (model, twin))
        model(X)
        assert torch.equal(torch.cat(views).cpu(), torch.cat(own))
        x = X.to(views[7].device)
        assert_close(F.linear(x, views[7]).cpu(), F.linear(X, own[7]))
        assert_close(
            x[0, 0].clone().add_(model.layers[4].weight[0]).cpu(),
            X[0, 0] + twin.layers[4].weight[0],
        )


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_an_input_with_gaps_gets_no_batched_product_that_the_model_alone_lacks(plan, devices, mode):
    class Slicing(Net):
        def forward(self, x):
            return sum(layer(x[:, -1:]) for layer in self.layers)

    def products():
        with mode(), torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as p:
            model(X)
        return {event.name for event in p.events() if event.name.endswith("mm")}

    model = Slicing()
    assert products() == {"aten::mm"}
    with ape.dispatch(model, plan, devices):
        assert products() - {"aten::addmm"} == {"aten::mm"}  # a copy to the CPU closes the gaps
        assert not model(X).requires_grad


def test_each_block_is_uploaded_once_a_call_and_before_it_is_needed(plan, monkeypatch):
    from ape.frontends.torch.dispatching.blocks import Blocks

    uploads, late, upload, fetch = [], [], Blocks._upload, Blocks.fetch

    def noting(found, method):
        def note(self, block):
            found.extend([block] * (block not in self._held))
            method(self, block)

        return note

    with ape.dispatch(model := Net(), plan, {"local-gpu": "cpu"}):
        model(X)
        monkeypatch.setattr(Blocks, "_upload", noting(uploads, upload))
        monkeypatch.setattr(Blocks, "fetch", noting(late, fetch))
        model(X)
    assert sorted(uploads) == list(range(len(plan.execution.streaming["local-gpu"].blocks)))
    assert not late


def test_a_weight_that_its_parent_reads(devices):
    layer = nn.TransformerEncoderLayer(WIDTH, 4, WIDTH, batch_first=True)
    model = nn.TransformerEncoder(layer, 4).eval()
    for parameter in model.parameters():
        nn.init.normal_(parameter, std=0.05)
    expected, plan = model(X).detach(), plan_for(model, 9)
    assert any("out_proj" in path for path in plan.execution.streamed_weights)
    with ape.dispatch(model, plan, devices), torch.no_grad():
        assert_close(model(X), expected)


def test_an_op_with_no_cpu_kernel_takes_a_weight_on_the_host_to_the_gpu():
    from ape.frontends.torch.dispatching.proxies import Proxy

    library, gpu = torch.library.Library("ape_dispatching", "DEF"), torch.device("meta")
    library.define("gpu_only(Tensor x, Tensor weight) -> Tensor")
    library.impl("gpu_only", torch.mm, "Meta")
    weight = Proxy.of(torch.ones(3, 4), "weight", gpu, None)
    result = torch.ops.ape_dispatching.gpu_only(torch.ones(2, 3, device=gpu), weight)
    assert result.is_meta and result.shape == (2, 4)


@pytest.mark.filterwarnings("ignore:RNN module weights are not part of")
@pytest.mark.parametrize("pins", [{}, {"rnn": "local"}])
@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
def test_an_rnns_weights_are_resident_or_on_the_host_and_never_streamed(devices, kind, pins):
    class Recurrent(Net):
        def forward(self, x):
            return super().forward(self.rnn(x)[0], range(4))

    (model := Recurrent()).rnn = kind(WIDTH, WIDTH)
    room = 0 if pins else sum(each.nbytes for each in model.rnn.parameters()) / WEIGHT_NBYTES
    with torch.no_grad():
        expected, plan = model(X), plan_for(model, room + 1.5, pins=pins)
        assert {path.split(".")[0] for path in plan.execution.streamed_weights} == {"layers"}
        with ape.dispatch(model, plan, devices):
            torch.testing.assert_close(model(X), expected, rtol=0.02, atol=0.02)  # cuDNN has TF32


def test_what_must_stay_on_the_cpu_does(devices):
    rnn = nn.utils.rnn

    class Packing(Net):
        def forward(self, x, lengths=None):
            if lengths is not None:
                x = rnn.pack_padded_sequence(x, lengths)
            if isinstance(x, rnn.PackedSequence):
                x = rnn.pad_packed_sequence(x)[0]
            return super().forward(x)

    model, x, lengths = Packing(), torch.randn(3, 2, WIDTH), torch.tensor([3, 1])
    expected = model(x, lengths).detach()
    with ape.dispatch(model, plan_for(model, 6.5), devices):
        assert_close(model(rnn.pack_padded_sequence(x, lengths)), expected)
        assert_close(model(x.to(devices["local-gpu"]), lengths).cpu(), expected)


def test_an_inputs_gradient_is_right_though_buffers_are_refilled(plan, devices):
    twin, x = copy.deepcopy(model := Net()), X.clone().requires_grad_()
    with ape.dispatch(model, plan, devices):
        [found] = torch.autograd.grad(model(x).sum(), x)
    assert_close(found, torch.autograd.grad(twin(x).sum(), x)[0])


@pytest.mark.parametrize("cache", ["dynamic", "static"])
def test_generate_gives_the_same_tokens(devices, cache):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": WIDTH, "intermediate_size": 2 * WIDTH, "vocab_size": 2 * WIDTH}
    config = transformers.LlamaConfig(
        **sizes, num_hidden_layers=3, num_attention_heads=4, tie_word_embeddings=True
    )
    torch.manual_seed(0)
    model, ids = transformers.LlamaForCausalLM(config).eval(), torch.randint(99, (2, 5))
    for parameter in model.model.layers.parameters():
        nn.init.normal_(parameter, std=0.3)
    plan = plan_for(model, 12, (), {"input_ids": ids[:1, :3], "use_cache": False})
    options = {"max_new_tokens": 8, "do_sample": False, "cache_implementation": cache}
    expected = model.generate(ids, **options)
    assert plan.execution.streamed_weights and len(set(expected[0, 5:].tolist())) > 1
    with ape.dispatch(model, plan, devices):
        assert torch.equal(model.generate(ids.to(model.device), **options).cpu(), expected)
    assert model.lm_head.weight is model.model.embed_tokens.weight
    assert not model.generation_config.disable_compile


def test_a_failure_restores_the_model_and_a_write_is_refused(plan, devices):
    weight = (model := Net()).layers[11].weight
    with (
        pytest.raises(ape.ApeError, match=r"writes to layers\.11\.weight"),
        ape.dispatch(model, plan, devices),
    ):
        model.layers[11].weight[0].zero_()
    assert model.layers[11].weight is weight and weight.all()


def test_new_data_for_a_weight_are_refused_and_not_ignored(plan, devices):
    with ape.dispatch(model := Net(), plan, devices):
        model.to(devices["local-gpu"])
        with pytest.raises(ape.ApeError, match=r"`data` writes to layers\.11\.weight"):
            model.layers[11].weight.data = torch.zeros(WIDTH, WIDTH)


@pytest.mark.parametrize("product", [F.linear, torch.mm])
def test_autocast_keeps_no_copy_of_a_streamed_weight(plan, product):
    with ape.dispatch(model := Net(), plan, {"local-gpu": "cpu"}), torch.no_grad():
        model(X)
        with torch.autocast("cpu"):
            for _ in range(2):
                with torch.profiler.profile(record_shapes=True) as traced:
                    product(X[0], model.layers[11].weight)
            assert torch.is_autocast_cache_enabled()
    casts = [event.input_shapes[0] for event in traced.events() if event.name == "aten::_to_copy"]
    assert [WIDTH, WIDTH] in casts


def test_a_plan_for_the_cpu_needs_no_gpu():
    twin = copy.deepcopy(model := Net())
    with ape.dispatch(
        model, plan_for(model, 1, pins={"layers.*": "local"}, stream=False), {"local-gpu": "cpu"}
    ):
        assert_close(model(X), twin(X).detach())
    plan = ape.schedule(profile_of(ape.from_torch(model, X), ape.Cluster({"local": {}})))
    with ape.dispatch(model, plan) as same:
        assert torch.equal(same(X), twin(X))


def test_what_does_not_fit_the_plan_is_refused(plan):
    with torch.device("meta"):
        empty = Net()
    (larger := Net()).extra = nn.Linear(1, 1)
    on_cpu = {"local-gpu": "cpu"}
    for model, given, devices, says in [
        (nn.Linear(1, 1), plan, on_cpu, "another model, Net: this one has no"),
        (larger, plan, on_cpu, "which has no extra.weight"),
        (Net(8), plan, on_cpu, "another size or dtype"),
        (empty, plan, on_cpu, "on the meta device"),
        (len, plan, on_cpu, "`model` must be"),
        (Net(), "plan.json", on_cpu, "`plan` must be"),
        (Net(), plan, {"local-gpu": "gpu0"}, "no device 'gpu0'"),
        (Net(), plan, {"gpu": 0}, "unknown machine, 'gpu'"),
        (Net(), plan, {"local-gpu": 99}, "can't use CUDA|no device 99"),
    ]:
        with pytest.raises(ape.ApeError, match=says), ape.dispatch(model, given, devices):
            pass
    with (
        ape.dispatch(model := Net(), plan, on_cpu),
        pytest.raises(ape.ApeError, match="already"),
        ape.dispatch(model, plan, on_cpu),
    ):
        pass


def test_a_device_map_offloads_what_is_streamed(plan):
    places = plan.to_device_map()
    streamed = {path.removesuffix(".weight") for path in plan.execution.streamed_weights}
    assert {path for path in places if places[path] == "cpu"} == streamed | {"layers.4"}
