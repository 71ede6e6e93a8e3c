"""What can't be trained is refused by name, and leaves the model and PyTorch as they were."""

import random
from functools import partial

import numpy as np
import pytest

import ape
from tests.frontends.torch.models import F, Function, Stateful, nn, torch
from tests.frontends.torch.training.cases import SGD

X, GENERATOR = torch.ones(2, 3), torch.Generator()


def writing_to_a_conjugate(y):
    z = torch.fft.fft(y)
    z.conj().add_(1j)
    return z.imag.sum()


def scheduled(parameters):
    optimizer = SGD(parameters)
    torch.optim.lr_scheduler.StepLR(optimizer, 1)
    return optimizer


@pytest.mark.filterwarnings("ignore:.*duplicate parameters")
@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"optimizer": None}, "needs `optimizer` too"),
        ({"optimizer": torch.optim.RMSprop}, "not with RMSprop"),
        ({"optimizer": partial(SGD, dampening=0.1)}, "`dampening`"),
        ({"optimizer": scheduled}, "learning-rate scheduler"),
        ({"optimizer": "adam"}, "`optimizer` must be"),
        ({"optimizer": list}, "the result of `optimizer`"),
        ({"optimizer": partial(SGD, lr=-1)}, "Invalid learning rate"),
        ({"optimizer": lambda _: SGD(nn.Linear(1, 1).parameters())}, "isn't the model's"),
        ({"optimizer": lambda given: SGD(2 * list(given))}, "a parameter twice"),
        ({"loss": 3}, "`loss` must be"),
        ({"loss": lambda y: y}, r"one element, not shape \(2, 3\)"),
        ({"loss": lambda y: y.sum().detach()}, "doesn't depend on any parameter"),
        ({"loss": nn.MSELoss()}, "missing 1 required"),
        ({"loss": lambda y: y.sum() * y.sum().item()}, "can't read a tensor's contents"),
        ({"loss": lambda y: y[y > 0].sum()}, "size depends on values"),
        ({"loss": lambda y: y.clone().index_put_([X > 0], y[0, 0]).sum()}, "size depends on"),
        (
            {"loss": lambda y: torch.distributions.Normal(y, 1, True).mean.sum()},
            "validate_args=False",
        ),
        ({"loss": writing_to_a_conjugate}, "or conjugated"),
        ({"autocast": torch.float16}, "must be torch.bfloat16"),
        ({"max_grad_norm": 0}, "positive number"),
        ({"checkpoint": "blocks.*"}, "no module matches 'blocks"),
    ],
)
def test_wrong_options(options, says):
    model = nn.Sequential(nn.Linear(3, 3), nn.Dropout())
    weight, usual = model[0].weight, {"loss": torch.sum, "optimizer": SGD}
    with pytest.raises(ape.ApeError, match=says):
        ape.from_torch(model, X, **usual | options)
    assert model[0].weight is weight and not any(m._forward_hooks for m in model.modules())
    assert not torch._C._len_torch_dispatch_stack() and not torch.is_autocast_enabled("cpu")
    assert type(model(X).grad_fn).__name__ == "MulBackward0"  # a CPU's own dropout


def test_a_checkpoint_of_a_list_would_do_nothing():
    model = Stateful(lambda self, x: self.blocks[0](x), blocks=nn.ModuleList([nn.Linear(3, 3)]))
    with pytest.raises(ape.ApeError, match=r"never called: give 'blocks\.\*'"):
        ape.from_torch(model, X, loss=torch.sum, optimizer=SGD, checkpoint="b*")


def in_half(self, x):
    with torch.autocast("cuda"):
        return self.layer(x)


def clamping(self, x):
    with torch.no_grad():
        self.layer.weight.clamp_(-1, 1)
    return self.layer(x)


def penalising_attention(self, x):
    y = self.layer(x)[None, None]
    attended = F.scaled_dot_product_attention(y, y, y).square().sum()
    return y + torch.autograd.grad(attended, y, create_graph=True)[0]


def holding_a_weight(self, x):
    return self.held[0] * self.layer(x)


@pytest.mark.parametrize(
    ("forward", "layer", "says"),
    [
        (in_half, nn.Linear(3, 3), "not to torch.float16"),
        (clamping, nn.Linear(3, 3), "changes the parameter layer.weight"),
        (penalising_attention, nn.Linear(3, 3), "no second derivative"),
        (holding_a_weight, nn.Linear(3, 3), "didn't get from the model"),
        (lambda self, x: self.layer(x)[0], nn.LSTM(3, 3), r"recurrent module \(LSTM\)"),
        (lambda self, x: self.layer(x.long()), nn.Embedding(3, 3, sparse=True), "sparse"),
        (lambda self, x: self.layer(x), nn.LazyLinear(3), "layer is lazy"),
        (lambda self, x: self.layer(x), nn.BatchNorm1d(3, momentum=None), "momentum=None"),
        (
            lambda self, x: self.layer(x) + torch.rand(3, generator=GENERATOR),
            nn.Linear(3, 3),
            "`generator`",
        ),
    ],
)
def test_wrong_models(forward, layer, says):
    model = Stateful(forward, layer=layer, held=[torch.ones(3, requires_grad=True)])
    with pytest.raises(ape.ApeError, match=says):
        ape.from_torch(model, X, loss=torch.sum, optimizer=SGD)


def test_two_tensors_in_one_memory_are_not_taken_for_tied():
    teacher, student = nn.Linear(3, 3), nn.Linear(3, 3)
    teacher.load_state_dict(student.state_dict(), assign=True)
    model = nn.Sequential(teacher.requires_grad_(False), student)
    with pytest.raises(ape.ApeError, match=r"0\.weight and 1\.weight are two tensors"):
        ape.from_torch(model, X, loss=torch.sum, optimizer=SGD)


def test_slices_of_one_memory_are_refused_only_if_they_overlap():
    def graph(start):
        flat = torch.ones(6)
        slices = {"a": nn.Parameter(flat[:3]), "b": nn.Parameter(flat[start : start + 3])}
        model = Stateful(lambda self, x: x * self.a + self.b, **slices)
        return ape.from_torch(model, X, loss=torch.sum, optimizer=SGD)

    assert len(graph(3).training.gradients) == 2
    with pytest.raises(ape.ApeError, match="a and b are two tensors"):
        graph(2)


def centring(self, y):
    self.centre = 0.9 * self.centre + y.detach().mean(0)
    return (y - self.centre).sum()


def centring_its_data(self, y):
    self.centre.data = y.detach().mean(0)
    return y.sum()


def warming_up(self, y):
    self.steps += 1
    return y.sum() * self.steps


@pytest.mark.parametrize("forward", [centring, centring_its_data, warming_up])
def test_a_loss_that_keeps_state_is_refused_and_left_as_it_was(forward):
    loss = Stateful(forward, {"centre": (centre := torch.zeros(3))}, steps=0)
    with pytest.raises(ape.ApeError, match=r"`self\.(centre|steps)`|`\.data`"):
        ape.from_torch(nn.Linear(3, 3), X, loss=lambda y: loss(y), optimizer=SGD)
    assert loss.centre is centre and not centre.any() and loss.steps == 0


@pytest.mark.parametrize(("name", "draw"), [("random", random.random), ("numpy", np.random.rand)])
def test_a_draw_that_is_not_pytorchs_is_warned_of(name, draw):
    model = Stateful(lambda self, x: self.layer(x) * draw(), layer=nn.Linear(3, 3))
    for training in ({}, {"loss": torch.sum, "optimizer": SGD}):
        with pytest.warns(UserWarning, match=f"draws from `{name}"):
            ape.from_torch(model, X, **training)
    with pytest.warns(UserWarning, match=f"draws from `{name}"):
        ape.from_torch(model.layer, X, loss=lambda y: y.sum() * draw(), optimizer=SGD)


def test_a_buffer_that_becomes_a_view_of_a_parameter_is_refused():
    def forward(self, x):
        y, self.last = self.layer(x) + self.last, self.layer.weight.detach()[0]
        return y

    model = Stateful(forward, {"last": torch.zeros(3)}, layer=nn.Linear(3, 3))
    with pytest.raises(ape.ApeError, match=r"the buffer last a view of layer\.weight"):
        ape.from_torch(model, X, loss=torch.sum, optimizer=SGD)


def remembering(self, x):
    y = self.layer(x if self.last is None else x + self.last)
    self.last = y.detach()
    return y


def test_state_that_starts_as_none_is_refused_in_a_buffer_and_warned_of_elsewhere():
    model = Stateful(remembering, {"last": None}, layer=nn.Linear(3, 3))
    with pytest.raises(ape.ApeError, match="its first tensor"):
        ape.from_torch(model, X, loss=torch.sum, optimizer=SGD)
    model = Stateful(remembering, last=None, layer=nn.Linear(3, 3))
    with pytest.warns(UserWarning, match=r"sets `self\.last`"):
        ape.from_torch(model, X, loss=torch.sum, optimizer=SGD)
    assert model.last is None


def backward_inside(self, x):
    self.layer(x).sum().backward()
    return self.layer.weight.grad


def functional_gradient(self, x):
    return torch.func.grad(lambda weight: (x @ weight).sum())(self.layer.weight)


@pytest.mark.parametrize("forward", [backward_inside, functional_gradient])
def test_a_backward_pass_inside_forward_is_told_how_to_train(forward):
    with pytest.raises(ape.ApeError, match="with `loss` and `optimizer`"):
        ape.from_torch(Stateful(forward, layer=nn.Linear(3, 3)), X)


@pytest.mark.filterwarnings("ignore:.*LeafSpec")
def test_so_is_a_joint_export():
    from torch.export.experimental import _export_forward_backward

    model = nn.Sequential(nn.Linear(3, 3), Function(lambda y: F.relu(y).mean()))
    with pytest.raises(ape.ApeError, match="with `loss` and `optimizer`"):
        ape.from_torch(_export_forward_backward(torch.export.export(model, (X,))))


@pytest.mark.parametrize(
    ("ending", "trains"),
    [
        ("def loss(y): return y.sum()\noptimizer = torch.optim.Adam\nmax_grad_norm = 1", True),
        ("from torch import autocast\nloss = torch.sum\noptimizer = torch.optim.SGD", True),
        ("optimizer = torch.optim.Adam(model.parameters())\nloss = model(*args).sum()", False),
    ],
)
def test_a_graph_file_trains_if_its_loss_is_a_function(tmp_path, ending, trains):
    start = "import torch\nmodel, args = torch.nn.Linear(3, 3), (torch.ones(2, 3),)\n"
    (path := tmp_path / "model.py").write_text(start + ending)
    assert (ape.load_graph(path).training is not None) == trains
