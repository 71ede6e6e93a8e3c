import pytest

import ape


@pytest.fixture
def load(tmp_path):
    def load(text):
        (tmp_path / "hosts").write_bytes(text.encode())
        machines = ape.Cluster.load(tmp_path / "hosts").machines
        return {name: (machine.address, machine.threads) for name, machine in machines.items()}

    return load


@pytest.mark.parametrize(
    "text",
    [
        "n1:2\nn2\n",
        "n1 slots=2 max_slots=8\nn2",
        "\ufeff# rack 1\r\n\r\n  n1 : 2  # the big one\r\n\tn2 \r\n",
        "n1 SLOTS = 2\nn2",
        "n1\nn2\nN1\n",
    ],
)
def test_each_host_is_one_machine_whose_slots_are_threads(load, text):
    assert load(text) == {"n1": ("n1", 2), "n2": ("n2", None)}


@pytest.mark.parametrize("text", ["me@n1", "n1 user=me"])
def test_a_user_belongs_to_the_address(load, text):
    assert load(text) == {"n1": ("me@n1", None)}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("-oProxyCommand", "begins with '-'"),
        ("$(reboot)", "not a host name"),
        ("n2 n3", "its own line"),
        ("n2 slot=2", "did you mean 'slots'"),
        ("n2:0", "whole number"),
        ("n2:two", "whole number"),
        ("n2:2 slots=4", "slots twice"),
    ],
)
def test_faults_are_refused_with_their_line(load, line, message):
    with pytest.raises(ape.ApeError, match=f"hosts, line 3: .*{message}"):
        load(f"n1\n\n{line}\n")


def test_an_empty_hostfile(load):
    with pytest.raises(ape.ApeError, match="lists no hosts"):
        load("# none yet\n")
