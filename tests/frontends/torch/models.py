"""Small models that between them do all that the front end must handle."""

import pytest

from ape.graph.graph import program_of

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional


class Function(nn.Module):
    def __init__(self, forward):
        super().__init__()
        self.function = forward

    def forward(self, *args, **kwargs):
        return self.function(*args, **kwargs)


class Stateful(nn.Module):
    """`forward` is given the module too."""

    def __init__(self, forward, buffers=(), **attributes):
        super().__init__()
        self.function = forward
        for name, buffer in dict(buffers).items():
            self.register_buffer(name, buffer)
        for name, value in attributes.items():
            setattr(self, name, value)

    def forward(self, x):
        return self.function(self, x)


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        layers = nn.Conv2d(3, 3, 3, padding=1), nn.BatchNorm2d(3), nn.ReLU(inplace=True)
        self.block = nn.Sequential(*layers, nn.Dropout())
        self.head = nn.Linear(3, 5)

    def forward(self, x):
        out = self.block(x)
        out += x
        return self.head(F.adaptive_avg_pool2d(out, 1).flatten(1))


class Language(nn.Module):
    """Tied weights, attention, strided views, a `device=`, a keyword and nested results."""

    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(50, 16), nn.Embedding(8, 16)
        self.norm, self.mix = nn.LayerNorm(16), nn.Linear(16, 48)
        self.head = nn.Linear(16, 50, bias=False)
        self.head.weight = self.words.weight

    def forward(self, ids, *, causal):
        x = self.words(ids) + self.places(torch.arange(ids.shape[1], device=ids.device))
        heads = (t.view(2, 8, 2, 8).transpose(1, 2) for t in self.mix(self.norm(x)).split(16, 2))
        mixed = F.scaled_dot_product_attention(*heads, is_causal=causal)
        x = x + mixed.transpose(1, 2).contiguous().view(2, 8, 16)
        return {"logits": self.head(x), "more": (x[:, 0], None, 3)}


def assignments(x):
    y = x.clone()
    row = y[1]
    y[:, 0] = 1
    y[2:].mul_(torch.tensor([1.0, 2, 3, 4], device=x.device))
    return y, row + 1


def overwriting_what_may_be_shared(x):
    y = x + 1
    F.dropout(y, training=False).relu_()
    return y * 2


def reinterpreting(x):
    y = x.t()[::2].t() * 1
    pairs = torch.view_as_complex(y.contiguous())
    wide = x[:, :1].expand(4, 6)
    return pairs.conj() * 2, (x.t() + 1).as_strided((2, 3), (5, 1), 2), wide.view(4, 2, 3) + 1


def depending_on_values(x):
    found = (x > 0).nonzero()
    return found.sum(0) + found.shape[0] * 2, x + x.argmax().item(), x[x > 0].sum()


def regions(x):
    with torch.enable_grad(), torch.autocast("cpu", torch.bfloat16):
        y = x @ x.T
    return torch.cond(x.sum() > 0, lambda a: a.sin(), lambda a: a.cos(), (x,)), y.float()


def lists(x):
    values, indices = x.max(0)
    ones = torch.empty(4, device=x.device).fill_(1)
    return torch.cat([x, x[indices], ones[None]]), values.half().add_(x[0]), x.to(x.device).sort()


_FUNCTIONS = (
    *(assignments, overwriting_what_may_be_shared, reinterpreting),
    *(depending_on_values, regions, lists),
)
NAMES = [
    *("residual", "residual-bfloat16", "language", "language-float16", "encoder", "lstm"),
    *(function.__name__ for function in _FUNCTIONS),
]


def build(name):
    """A model, its arguments and its keyword arguments."""
    torch.manual_seed(0)
    name, _, precision = name.partition("-")
    dtype, kwargs = getattr(torch, precision or "float32"), {}
    if name == "residual":
        model, x = Residual(), torch.randn(2, 3, 8, 8, dtype=dtype)
    elif name == "language":
        model, x, kwargs = Language(), torch.randint(50, (2, 8)), {"causal": True}
    elif name == "encoder":
        model, x = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), torch.randn(2, 4, 8)
    elif name == "lstm":
        model, x = nn.LSTM(4, 4), torch.randn(3, 2, 4)
    else:
        model, x = Function(globals()[name]), torch.randn(4, 4)
    return model.to(dtype).eval(), (x,), kwargs


def evaluate(graph, inputs=(), state=(), carry=lambda data: data):
    """Every value by name, from the jobs' CPU calls. `carry` moves each result."""
    program = program_of(graph)
    data = {**program.samples, **dict(state), **dict(zip(graph.inputs, inputs, strict=False))}
    for node in program.nodes:
        args = node.writable([data[name] for name in node.args], graph.frontend.arrays)
        outputs = node.job.cpu_call("numpy")(*args)
        data.update(zip(node.outputs, map(carry, outputs), strict=True))
    return data


def result_of(graph, data):
    return graph.calling.result([data[graph.names[value]] for value in graph.outputs])


def assert_matches(graph, actual, expected):
    """With the front end's own tolerance, as for results that a GPU had a part in."""
    (actual, nesting), (expected, wanted) = map(
        torch.utils._pytree.tree_flatten, (actual, expected)
    )
    assert nesting == wanted
    assert list(map(graph.frontend.arrays.difference, actual, expected)) == [None] * len(expected)


def assert_close(actual, expected):
    (actual, nesting), (expected, wanted) = map(
        torch.utils._pytree.tree_flatten, (actual, expected)
    )
    assert nesting == wanted
    half = any(getattr(leaf, "itemsize", 0) == 2 for leaf in expected)
    torch.testing.assert_close(actual, expected, **({"rtol": 0.02, "atol": 0.02} if half else {}))
