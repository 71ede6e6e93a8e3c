"""Decoding steps that write to their buffers in each of the usual ways."""

from tests.frontends.torch.models import F, nn, torch

BATCH, WIDTH = 2, 4


def index_copy(self, x, position):
    self.cache.index_copy_(1, position, x)
    return self.cache


def index_put(self, x, position):
    cache = self.cache
    cache[:, position] = x
    return cache


def scatter(self, x, position):
    return self.cache.scatter_(1, position.view(1, 1, 1).expand(x.shape), x)


def index_put_in_a_slice(self, x, position):
    self.cache[:1, position] = x[:1]
    return self.cache


def slices(self, x, position):
    self.cache[:1, 2:3] = x[:1]
    self.cache[1, 3].mul_(0.5).add_(x[1, 0])
    return self.cache[:, :5]


def select_by_number(self, x, position):
    index = position.item()
    torch._check(index >= 0)
    torch._check(index < self.cache.shape[1])
    self.cache.select(1, index).copy_(x[:, 0])
    return self.cache


def counter(self, x, position):
    """As transformers' `StaticCache` does."""
    position = torch.arange(1, device=x.device) + self.length
    self.length.add_(1)
    return self.cache.index_copy_(1, position, x)


def read_then_write(self, x, position):
    before = self.cache.cumsum(1)
    self.cache[:, position] = x
    return before


def accumulate(self, x, position):
    self.cache[:, 1] += x[:, 0]
    return self.cache


def shift(self, x, position):
    self.cache.copy_(torch.cat([self.cache[:, 1:], x], 1))
    return self.cache


def view_from_before(self, x, position):
    early = self.cache.transpose(1, 2)
    self.cache.index_copy_(1, position, x)
    return early.transpose(1, 2)


STEPS = {
    write.__name__: write
    for write in (
        *(index_copy, index_put, scatter, index_put_in_a_slice, slices, select_by_number),
        *(counter, read_then_write, accumulate, shift, view_from_before),
    )
}


class Decoder(nn.Module):
    """Gives attention over what `write` gives, and a view of the cache."""

    def __init__(self, write, functionalised, length):
        super().__init__()
        self.write, self.functionalised = write, functionalised
        self.project = nn.Linear(WIDTH, WIDTH)
        self.register_buffer("cache", torch.randn(BATCH, length, WIDTH))
        self.register_buffer("length", torch.tensor(0))

    def forward(self, x, position):
        if self.functionalised:  # only PyTorch's own pass follows a write through a transpose
            x = x.clone()
            x.transpose(0, 2).mul_(2)
        keys = self.write(self, self.project(x), position)
        return F.scaled_dot_product_attention(x, keys, keys), self.cache[:, 1]


def decoder(name, functionalised=False, length=16):
    torch.manual_seed(0)
    return Decoder(STEPS[name], functionalised, length).requires_grad_(False)


def step_args(step):
    x = torch.randn(BATCH, 1, WIDTH, generator=torch.Generator().manual_seed(step))
    return x, torch.tensor([step])
