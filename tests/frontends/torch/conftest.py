import pytest

import ape


@pytest.fixture(scope="session")
def arrays():
    torch = pytest.importorskip("torch")
    return ape.from_torch(torch.nn.ReLU(), (torch.ones(1),)).frontend.arrays
