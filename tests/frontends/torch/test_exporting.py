import pytest

import ape
from ape.report.profile_remarks import caveats
from tests.frontends.torch import models
from tests.frontends.torch.models import Function, assert_close, nn, torch

X = torch.ones(2, 4)


def refusing(graph, samples):
    raise AssertionError("ape compiled the model")


def compiled(thing):
    return torch.compile(thing, backend=refusing)


def compiled_in_place(module):
    module.compile(backend=refusing)
    return module


@pytest.mark.parametrize(
    "build",
    [
        lambda: compiled(nn.Tanh()),
        lambda: compiled_in_place(nn.Tanh()),
        lambda: nn.Sequential(nn.Identity(), compiled(nn.Tanh())),
        lambda: nn.Sequential(nn.Identity(), compiled_in_place(nn.Tanh())),
        lambda: Function(compiled(lambda x: x.tanh())),
        lambda: Function(lambda x: compiled(torch.tanh)(x)),
        lambda: torch.export.export(compiled(nn.Tanh()), (X,)),
    ],
    ids=["wrapped", "in place", "wrapped part", "part in place", "function", "late", "exported"],
)
def test_a_compiled_model_gives_its_uncompiled_ops_and_says_so(build):
    with pytest.warns(UserWarning, match="uncompiled"):
        graph = ape.from_torch(build(), (X,))
    assert graph.nodes == ["tanh_1"]
    assert ["torch.compile" in note for note in graph.notes] == [True]
    assert_close(graph.baseline.prepare()(), [X.tanh()])


def test_the_note_is_saved_with_the_profile_and_shown_beneath_its_table(tmp_path):
    with pytest.warns(UserWarning, match="uncompiled"):
        graph = ape.from_torch(compiled(nn.Tanh()), (X,))
    ape.profile(graph).save(tmp_path / "profile.json")
    assert graph.notes[0] in caveats(ape.Profile.load(tmp_path / "profile.json"))


def test_the_compile_inside_torch_cond_is_not_the_users():
    assert ape.from_torch(*models.build("regions")).notes == ()


@pytest.mark.filterwarnings("ignore:`torch.jit")
def test_torchscript_is_refused_by_name():
    with pytest.raises(ape.ApeError, match="TorchScript can't be exported"):
        ape.from_torch(torch.jit.script(nn.Tanh()), (X,))


def test_the_setting_that_pytorchs_export_cannot_read_is_named():
    cudnn, model = torch.backends.cudnn, torch.nn.ReLU()
    try:
        cudnn.conv.fp32_precision = "ieee"
        with pytest.raises(ape.ApeError, match=r"set `torch\.backends\.cudnn\.allow_tf32` instead"):
            ape.from_torch(model, torch.ones(1))
        assert (torch.backends.mkldnn.enabled, torch._C._get_nnpack_enabled()) == (True, True)
        cudnn.allow_tf32 = False
        assert len(ape.from_torch(model, torch.ones(1)).nodes) == 1
    finally:
        cudnn.allow_tf32 = True
