import codecs

import pytest

import ape

TEXT = """\
# Two hosts, and a GPU in the second.
groups = [["a", "b"]]

[machines.a]
address = "localhost"
threads = 1

[machines.b]
address = "node2"

[machines.b-gpu]
type = "gpu"
host = "b"
device = 1

[mpi]
args = ["-launcher", "ssh"]
"""


@pytest.fixture
def load(tmp_path):
    def load(text, name="cluster.toml"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return ape.Cluster.load(tmp_path / name)

    return load


def test_a_cluster_file(load):
    cluster = load(TEXT)
    assert [cluster.address_of(name) for name in cluster.cpus] == ["localhost", "node2"]
    assert (cluster.machines["a"].threads, cluster.machines["b-gpu"].device) == (1, 1)
    assert cluster.groups == [("a", "b"), ("b-gpu",)]
    assert cluster.mpi.args == ("-launcher", "ssh")


@pytest.mark.parametrize(
    "variant",
    [
        TEXT.replace("\n", "\r\n"),
        TEXT.replace("\n", "\r"),
        codecs.BOM_UTF8 + TEXT.encode(),
        TEXT.encode("utf-16"),
        TEXT.replace("\n", "  \n\t").replace('"b"', '" b "').replace('"node2"', '"node2 "'),
        TEXT.replace(" = ", "\xa0=\xa0"),
        TEXT.replace('"gpu"', '"GPU"').replace("address", "Address").replace("[mpi]", "[MPI]"),
        TEXT.replace("threads = 1", 'threads = "1"'),
    ],
)
def test_it_means_the_same_however_it_was_typed_and_saved(load, variant):
    assert vars(load(variant)) == vars(load(TEXT))


def test_toml_is_recognised_under_any_name(load):
    assert vars(load(TEXT, "cluster.txt")) == vars(load(TEXT))


def test_faulty_toml_is_explained_under_any_name(load):
    with pytest.raises(ape.ApeError, match=r"not valid TOML.*line 9"):
        load(TEXT.replace('"node2"', "node2"), "cluster.txt")


def test_links_make_the_network_partial(load):
    cluster = load('links = [["a", "c"]]\n[machines]\na = {}\nb = {}\nc = {}')
    assert list(cluster.network) == [("a", "c"), ("c", "a")]


def test_a_relative_python_starts_at_the_file(load, tmp_path):
    cluster = load('[machines.a]\npython = "venv/bin/python"\n[machines.b]\npython = "python3"')
    pythons = [machine.python for machine in cluster.machines.values()]
    assert pythons == [str(tmp_path / "venv/bin/python"), "python3"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "threads",
            "thraeds",
            "machine 'a': unknown key 'thraeds'; did you mean 'threads'",
        ),
        ("groups", "grups", ".*did you mean 'groups'"),
        ("args", "arg", r"\[mpi\]: .*did you mean 'args'"),
        ('host = "b"\n', "", "GPU 'b-gpu' needs a `host`"),
        ('host = "b"', 'host = "c"', "GPU 'b-gpu': unknown machine 'c'"),
        ('[["a", "b"]]', '[\n["a", "b"],\n["b"]]', "machine 'b' is in two groups"),
        ('"node2"', '"-oProxyCommand=x"', "machine 'b': .* begins with '-'"),
        ("threads = 1", "Threads = -1", "machine 'a': `threads` can't be -1"),
        ("device = 1", 'groups = [["a"]]', ".*move `groups` above every"),
        ("[machines.b]", "[[machines.b]]", "machine 'b' must be a table"),
        ('["-launcher", "ssh"]', '"-launcher ssh"', ".*`args` can't be"),
        ('"node2"', "node2", "not valid TOML.*line 9"),
        ("[machines.b]", "[machines.a]", "not valid TOML.*line 8"),
        (TEXT, "# nothing", "lists no machines"),
    ],
)
def test_faults_are_refused_with_their_place(load, old, new, message):
    with pytest.raises(ape.ApeError, match=f"cluster.toml.*{message}"):
        load(TEXT.replace(old, new))


def test_a_missing_file(tmp_path):
    with pytest.raises(FileNotFoundError, match="nowhere"):
        ape.Cluster.load(tmp_path / "nowhere")
