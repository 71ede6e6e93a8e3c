"""Configurations that can't be used. The Hub's client is replaced, so nothing is fetched."""

import pytest

import ape
from ape.errors import ApeError
from tests.frontends.torch.huggingface import tiny

hub, httpx = pytest.importorskip("huggingface_hub"), pytest.importorskip("httpx")


@pytest.fixture(autouse=True)
def download(monkeypatch):
    def answer_with(outcome):
        def fake(name, file):
            assert file == "config.json"
            if isinstance(outcome, BaseException):
                raise outcome
            return str(outcome)

        monkeypatch.setattr(hub, "hf_hub_download", fake)

    answer_with(pytest.fail.Exception("the Hub was asked"))
    monkeypatch.setattr(hub, "is_offline_mode", lambda: False)
    return answer_with


def assert_refused(config, cause):
    with pytest.raises(ApeError, match=cause):
        ape.load_graph("llm", config=config, tokens=100)


def test_it_says_what_to_give():
    assert_refused(None, "needs a model's configuration.*--set config=")


def test_a_name_is_looked_up_on_the_hub(tmp_path, download):
    download(tiny.write(tmp_path, "llama"))
    assert_refused("someone/model", "limit of someone/model, which has 64 positions")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_that_windows_saved(tmp_path, encoding):
    path = tiny.write(tmp_path, "llama")
    expected = ape.load_graph("llm", config=path, tokens=4).nodes
    path.write_text(path.read_text(), encoding)
    assert ape.load_graph("llm", config=path, tokens=4).nodes == expected


def test_a_missing_path_is_not_looked_up(tmp_path):
    for path in (tmp_path / "model", "model/config.json", "./model", "x" * 5000):
        assert_refused(path, "there is no file or folder")
    assert_refused(tmp_path, "has no config.json")


@pytest.mark.parametrize(
    ("kind", "status", "cause"),
    [
        ("GatedRepoError", 401, "is gated: .*hf auth login"),
        ("RepositoryNotFoundError", 404, "no model of that name"),
        ("RemoteEntryNotFoundError", 404, "has no config.json"),
        ("HfHubHTTPError", 503, "answered HTTP 503"),
    ],
)
def test_the_hubs_refusals(download, kind, status, cause):
    response = httpx.Response(status, request=httpx.Request("GET", "https://hub.invalid"))
    download(getattr(hub.errors, kind)("refused", response=response))
    assert_refused("someone/model", cause)


def test_no_network(download):
    error = hub.errors.LocalEntryNotFoundError("not cached")
    error.__cause__ = httpx.ConnectError("no route")
    download(error)
    assert_refused("someone/model", r"can't be fetched .*ConnectError: no route.*Check the network")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is not JSON"),
        ('{"model_type": "llama",\n}', "is not JSON: .*line 2"),
        ("[1]", "is a JSON object"),
        ('{"dim": 4096}', "has no `model_type`"),
    ],
)
def test_files_that_are_no_configuration(tmp_path, text, cause):
    (tmp_path / "config.json").write_text(text)
    assert_refused(tmp_path, cause)


@pytest.mark.parametrize(
    ("kind", "fields", "cause"),
    [
        ("lama", {}, "unknown model type 'lama'; did you mean 'llama'"),
        ("bert", {}, "an encoder of type bert, which is not a causal language model"),
        ("t5", {}, "an encoder-decoder"),
        ("vit", {}, "not a causal language model"),
        ("llama", {"architectures": ["LlamaForSequenceClassification"]}, "a LlamaForSequence"),
        ("llama", {"quantization_config": {"quant_method": "awq"}}, "quantised with awq"),
        ("llama", {"hidden_size": "wide"}, "not a valid configuration: .*hidden_size"),
        ("llama", {"num_hidden_layers": 0}, "num_hidden_layers is 0"),
        ("llama", {"hidden_act": "gleu", "max_position_embeddings": 128}, "can't build .*gleu"),
    ],
)
def test_models_that_it_cannot_build(tmp_path, kind, fields, cause):
    assert_refused(tiny.write(tmp_path, kind, **fields), cause)


def test_a_repositorys_code_is_never_run(tmp_path):
    (tmp_path / "own.py").write_text("raise SystemExit('it ran')")
    code = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}
    assert_refused(tiny.write(tmp_path, "own", auto_map=code), "needs code from its own repository")
    path = tiny.write(tmp_path, "gpt2", auto_map=code)
    assert "transformer.wpe.weight" in ape.load_graph("llm", config=path, tokens=2).samples
