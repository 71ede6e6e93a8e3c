"""A step's phases, modules and memory, against what PyTorch's own loop does on the CPU."""

import json
import os
import re
import subprocess
import sys
from itertools import accumulate

import pytest

import ape
from ape.graph.recording import record_graph
from ape.timings.profiling import measure_profile
from tests.frontends.torch.huggingface import tiny
from tests.frontends.torch.models import F, Stateful, nn, torch
from tests.frontends.torch.training.cases import ADAM, SGD, Classifier, build, step_graph
from tests.made_up import plan_for, profile_of
from tests.timings import toys

WIDTH = 128


def deep(batch=512, device="cpu"):
    def block():
        return nn.Sequential(nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH))

    with torch.device(device):
        model = Classifier(*(block() for _ in range(4)))
    return model, (torch.randn(batch, WIDTH), torch.randint(WIDTH, (batch,)))


def profile_here(graph):
    return ape.Profile(measure_profile(toys.session(None, graph.frontend), graph, data="made-up"))


def allocated_nbytes(make, optimizer, checkpoint=False):
    """The allocator's own peak, in a step after the first."""
    with torch.autograd.profiler.profile(profile_memory=True) as profiler:
        model, batch = make()
        if checkpoint:
            for layer in model.layers:
                layer.forward = lambda x, layer=layer: torch.utils.checkpoint.checkpoint(
                    type(layer).forward, layer, x, use_reentrant=False, preserve_rng_state=False
                )
        stepping = optimizer(model.parameters())
        for _ in range(2):
            model(*batch).backward()
            stepping.step()
            stepping.zero_grad()
    events = sorted(profiler.kineto_results.events(), key=lambda event: event.start_ns())
    return max(accumulate(event.nbytes() for event in events if event.name() == "[memory]"))


@pytest.fixture(scope="module")
def profile():
    return profile_here(step_graph(*deep(device="meta"), ADAM))


def test_each_node_has_its_phase_and_its_module():
    model, [batch] = build("convnet", steps=1)
    nodes = record_graph(step_graph(model, batch, max_grad_norm=1)).nodes
    places = {(node.op, node.module, node.phase) for node in nodes}
    assert places >= {
        ("aten.convolution", "layers.3.0", "forward"),
        ("aten.convolution_backward", "layers.3.0", "backward"),
        ("batch_norm_backward", "layers.0.1", "backward"),
        ("aten.nll_loss_backward", "", "backward"),
        ("aten._foreach_norm.Scalar", "", "optimizer"),
        ("sgd_update", "layers", "optimizer"),
    }
    phases = [node.phase for node in nodes]
    assert phases == sorted(phases, key=["forward", "backward", "optimizer"].index)


@pytest.mark.parametrize("batch", [8, 512])
def test_the_peak_is_the_allocators(batch):
    estimate = profile_here(step_graph(*deep(batch, "meta"), SGD)).estimate("local")
    expected = allocated_nbytes(lambda: deep(batch), SGD)
    assert estimate.peak_nbytes == pytest.approx(expected, rel=0.02)


def with_idle_dropout():
    layers = (x for _ in range(4) for x in (nn.Linear(32, 32), nn.ReLU(), nn.Dropout(0.0)))
    return Classifier(*layers), (torch.randn(2048, 32), torch.randint(32, (2048,)))


def with_a_mask():
    def forward(self, x):
        for layer in self.layers:
            x = F.scaled_dot_product_attention(*[layer(x)] * 3, self.mask)
        return x.square().mean()

    layers = nn.Sequential(*(nn.Linear(16, 16) for _ in range(4)))
    model = Stateful(forward, {"mask": torch.rand(64, 1, 64, 64) > 0.1}, layers=layers)
    return model, (torch.randn(64, 1, 64, 16),)


def with_tied_weights():
    embedding, head = nn.Embedding(4000, 64), nn.Linear(64, 4000)
    head.weight = embedding.weight
    return Classifier(embedding, head), (torch.arange(4), torch.arange(4))


@pytest.mark.parametrize("make", [with_idle_dropout, with_a_mask, with_tied_weights])
def test_the_step_keeps_the_copies_that_pytorch_keeps(make):
    estimate = profile_here(step_graph(*make())).estimate("local")
    assert estimate.peak_nbytes == pytest.approx(allocated_nbytes(make, SGD), rel=0.02)


def test_memory_is_split_by_kind_all_through_the_step(profile):
    weights = sum(each.nbytes for each in deep()[0].parameters())
    timeline, estimate = profile.memory_timeline("local"), profile.estimate("local")
    assert set(timeline["parameters"]) == {weights}
    assert set(timeline["optimizer"]) == {2 * weights + 4}
    assert (timeline["gradients"][0], timeline["gradients"][-1]) == (0, weights)
    assert timeline["activations"][-1] < max(timeline["activations"]) / 10
    assert max(map(sum, zip(*timeline.values(), strict=True))) == estimate.peak_nbytes
    assert sum(estimate.memory.values()) == estimate.peak_nbytes
    assert sum(estimate.phases.values()) == pytest.approx(estimate.seconds)
    own = estimate.modules["layers.1.0"]
    assert own.memory["optimizer"] == 2 * own.memory["parameters"]
    assert own.phases.keys() == {"forward", "backward"}


def test_what_checkpointing_would_do_is_what_it_does(profile):
    traced = profile_here(step_graph(*deep(device="meta"), ADAM, checkpoint="layers.*"))
    expected = allocated_nbytes(deep, ADAM, checkpoint=True)
    assert expected < 0.8 * profile.estimate("local").peak_nbytes
    for each in (traced, profile.with_checkpointing()):
        assert each.estimate("local").peak_nbytes == pytest.approx(expected, rel=0.02)
        assert sum(each.node(node).op == "aten.gelu" for node in each.nodes) == 8
        assert sum(each.node(node).op == "aten.addmm" for node in each.nodes) == 12
    assert traced.with_checkpointing().nodes == traced.nodes


def test_a_checkpoint_holds_its_arguments_until_its_backward_pass_ends():
    def make():
        def block():
            return nn.Sequential(nn.Tanh(), nn.Linear(32, 64), nn.Tanh(), nn.Linear(64, 32))

        model = Classifier(*(block() for _ in range(3)))
        return model, (torch.randn(2048, 32), torch.randint(32, (2048,)))

    estimate = profile_here(step_graph(*make())).with_checkpointing().estimate("local")
    expected = allocated_nbytes(make, SGD, checkpoint=True)
    assert estimate.peak_nbytes == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize("shared", ["block", "activation"])
def test_each_call_of_a_shared_module_is_checkpointed_by_itself(shared):
    def make():
        gelu = nn.GELU()
        blocks = [nn.Sequential(nn.Linear(32, 128), gelu, nn.Linear(128, 32)) for _ in range(4)]
        model = Classifier(*blocks[:1] * 4 if shared == "block" else blocks)
        return model, (torch.randn(2048, 32), torch.randint(32, (2048,)))

    profile = profile_here(step_graph(*make())).with_checkpointing("layers.*")
    expected = allocated_nbytes(make, SGD, checkpoint=True)
    assert profile.estimate("local").peak_nbytes == pytest.approx(expected, rel=0.02)
    assert sum(profile.node(node).op == "aten.addmm" for node in profile.nodes) == 12


def test_gradients_that_the_optimiser_has_no_use_for_are_warned_of():
    model, batch = deep(64)

    def doubts():
        profile = profile_here(step_graph(model, batch, SGD(model.layers[-1].parameters())))
        return " ".join([*profile.record.notes, *profile.estimate("local").warnings])

    assert re.search(r"lacks some parameters.*'layers.0.0.weight'.*never read", doubts())
    model.layers[:-1].requires_grad_(False)
    assert not re.search("lacks|never read", doubts())


def test_assumed_indices_are_in_range_for_gradients_too():
    """A GPU would write outside the gradient. RoBERTa has a table of one row."""

    def forward(self, ids):
        return F.cross_entropy(self.table(ids).mT, ids)

    with torch.device("meta"):
        model = Stateful(forward, table=nn.Embedding(1, 1))
        graph = step_graph(model, (torch.zeros(5, 3).long(),))
    profile = profile_here(graph)
    digests = {profile.node(n).op: profile.op_key(n).content_digests for n in profile.nodes}
    assert digests["aten.embedding_dense_backward"] == digests["aten.embedding"]
    assert profile.estimate("local").reason is None


def test_a_write_to_a_view_has_a_time_whatever_new_memory_holds():
    def forward(self, x):
        y = self.linear(x).mT * 2
        y[1:].mul_(2)
        return y.square().sum()

    torch.use_deterministic_algorithms(True)  # which fills new memory with NaN
    try:
        graph = step_graph(Stateful(forward, linear=nn.Linear(3, 3)), (torch.ones(2, 3),))
        assert profile_here(graph).estimate("local").reason is None
    finally:
        torch.use_deterministic_algorithms(False)


def test_the_largest_batch_fits_and_the_next_does_not():
    sweep = ape.sweep(
        lambda batch=1: step_graph(*deep(batch, "meta")), {"batch": [256, 1024]}, refine=0
    )
    cap = allocated_nbytes(lambda: deep(700), SGD)
    assert sweep.largest("batch", "local", cap) == pytest.approx(700, rel=0.02)
    for memory, says in [("1MiB", "even at batch=256"), ("1GiB", "sweep larger values")]:
        with pytest.raises(ape.ApeError, match=says):
            sweep.largest("batch", "local", memory)


def test_a_plan_made_with_no_weights_runs_the_loaded_model(profile):
    model, batch = deep()
    with ape.function(step_graph(model, batch, ADAM), ape.schedule(profile)) as f:
        torch.testing.assert_close(f(*batch), model(*batch).detach())


def test_a_saved_step_loads_and_is_checked(profile, tmp_path):
    profile.with_checkpointing().save(path := tmp_path / "p.json")
    assert ape.Profile.load(path) == profile.with_checkpointing()
    document = json.loads(path.read_text())
    document["graph"]["training"]["updates"] = [["nowhere"]]
    path.write_text(json.dumps(document))
    with pytest.raises(ape.ApeError, match=r"graph\.training\.updates.*nowhere"):
        ape.Profile.load(path)


@pytest.mark.parametrize("checkpoint", [False, True])
@pytest.mark.parametrize("kind", ["llama", "gpt2", "gemma2"])
def test_a_language_model_trains_as_transformers_trains_it(kind, checkpoint):
    model, ids = tiny.model(kind).train(), torch.randint(64, (2, 8))
    if checkpoint:
        model.gradient_checkpointing_enable({"use_reentrant": False})
    given = {"input_ids": ids, "labels": ids, "use_cache": False}
    graph = ape.from_torch(model, kwargs=given, loss=lambda result: result.loss, optimizer=SGD)
    optimizer = SGD(model.parameters())
    with ape.function(graph, plan_for(graph)) as f:
        for _ in range(3):
            (loss := model(**given).loss).backward()
            optimizer.step()
            optimizer.zero_grad()
            torch.testing.assert_close(f(**given), loss.detach(), rtol=1e-4, atol=1e-4)
        assert f.state().keys() == model.state_dict().keys()


@pytest.mark.parametrize("kind", ["llama", "olmoe"])
def test_the_built_in_graph_trains(tmp_path, kind):
    settings = {"config": str(tiny.write(tmp_path, kind)), "tokens": 16, "phase": "train"}
    plain, checkpointed = (ape.load_graph("llm", **settings, checkpoint=c) for c in (False, True))
    assert len(checkpointed.nodes) > len(plain.nodes)
    assert profile_here(plain).estimate("local").reason is None
    with pytest.raises(ape.ApeError, match="are for phase=train"):
        ape.load_graph("llm", **settings | {"phase": "decode"}, checkpoint=True)


def test_the_built_in_graphs_autocast_keeps_weights_in_float32_unless_told(tmp_path):
    config = str(tiny.write(tmp_path, "llama", dtype="bfloat16"))
    for dtype, expected in ((None, "float32"), ("bfloat16", "bfloat16")):
        graph = ape.load_graph(
            "llm", config=config, tokens=8, phase="train", autocast=True, dtype=dtype
        )
        assert record_graph(graph).values["lm_head.weight"].dtype == expected
    with pytest.raises(ape.ApeError, match="has no cache"):
        ape.load_graph("llm", config=config, phase="train", cache="static")


def test_a_plan_may_not_split_a_repeated_draw_between_a_cpu_and_a_gpu():
    model, [batch] = build("transformer", steps=1, dropout=0.1)
    graph = step_graph(model, batch)
    cluster = ape.Cluster({"local": {}, "local-gpu": {"type": "gpu", "host": "local"}})
    placement = dict.fromkeys(graph.nodes, "local") | {"attention_1": "local-gpu"}
    with pytest.raises(ape.ApeError, match="attention_backward_2 must draw the same random"):
        ape.function(graph, ape.place(profile_of(graph, cluster), placement), cluster)


def test_a_compiled_model_and_a_cpus_autocast_are_noted():
    x, options = torch.ones(2, 3), {"loss": torch.sum, "optimizer": SGD}
    compiled = torch.compile(nn.Linear(3, 3), backend="eager")
    assert "`torch.compile`" in ape.from_torch(compiled, x, **options).notes[0]
    casting = nn.Linear(3, 3)
    casting.forward = torch.autocast("cpu")(casting.forward)
    assert "autocast on for a CPU" in ape.from_torch(casting, x, **options).notes[0]


def test_products_and_attention_know_their_operations():
    def flops(name, node):
        model, [batch] = build(name, steps=1)
        return profile_here(step_graph(model, batch)).op_key(node).work.flops

    assert flops("convnet", "convolution_backward_1") == 2 * (2 * 4 * 8 * 4 * 4 * 8 * 3 * 3)
    assert flops("transformer", "attention_1") == 2 * 2 * (4 * 2 * 7 * 7 * 8)


def test_the_tables_and_the_report_show_phases_and_memory(profile, tmp_path):
    profile.save(path := tmp_path / "p.json")

    def shown(*options):
        command = [sys.executable, "-m", "ape", *options]
        return subprocess.check_output(command, text=True, env=os.environ | {"COLUMNS": "200"})

    assert "Checkpointing layers.* would save" in shown("show", path)
    assert re.search(r"^ backward +\d+ ", shown("show", path, "--by", "phase"), re.MULTILINE)
    assert re.search(
        r"module +nodes +local +forward +backward", shown("show", path, "--depth", "2")
    )
    shown("report", path, "-o", tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text()
    assert page.count('class="band ') == 5 and "by phase" in page and "largest owners" in page


@pytest.mark.filterwarnings("ignore:.*CUDA is not available")
def test_a_gpus_autocast_that_decorates_forward_is_traced():
    model, casting = nn.Linear(3, 3), torch.autocast("cuda", torch.bfloat16)
    casting._enabled = True  # as on a host that has a GPU
    model.forward = casting(model.forward)
    graph = ape.from_torch(model, torch.ones(2, 3), loss=torch.sum, optimizer=SGD)
    assert profile_here(graph).value("addmm_1").dtype == "bfloat16" and not graph.notes


@pytest.mark.parametrize("method", ["auto", "heft"])
def test_schedulers_keep_a_draw_and_its_repeat_together(method):
    model, [batch] = build("transformer", steps=1, dropout=0.1)
    profile = profile_of(step_graph(model, batch), ape.Cluster({"a": {}, "b": {}}))
    plan = ape.schedule(profile, method, pins={"attention_1": "b", "attention_2": "a"})
    assert [plan.placement[f"attention_backward_{n}"] for n in (1, 2)] == ["a", "b"]
