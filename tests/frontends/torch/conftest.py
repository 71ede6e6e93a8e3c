import pytest

import ape


@pytest.fixture(scope="session")
def frontend():
    torch = pytest.importorskip("torch")
    return ape.from_torch(torch.nn.ReLU(), (torch.ones(1),)).frontend
