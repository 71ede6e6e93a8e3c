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
        "n1 slots=2 slots_max=4\nn2",
        "n1 count=2 slots-max=2\nn2 max-slots=0",
        "n1 max_slots=2\nn2",
        "head slots=0\nn1 slots=2\nn2\nn1 slots=0",
        "head slots=0 max_slots=4\nn1 cpu=2\nn2",
        "^n3\nn1 slots=2\nn2\nn3 slots=8\nme@n4\n^n4",
        "n1 slots=2 // big\n/* n3\nn4 */\nn2 # /*",
        "rank 0=n1 slot=0\nrank 1 = n1 slot=1:0-2\nn2",
    ],
)
def test_each_host_is_one_machine_whose_slots_are_threads(load, text):
    assert load(text) == {"n1": ("n1", 2), "n2": ("n2", None)}


@pytest.mark.parametrize("text", ["me@n1", "n1 user=me", "n1 user-name=me"])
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
        ("n2 slots=-1", "whole number"),
        ("n2 slots_max=many", "whole number"),
        ("n2 port=2222", "ssh/config"),
        ("+n0", "give the host's name"),
        ("fe80::1", "IPv6"),
    ],
)
def test_faults_are_refused_with_their_line(load, line, message):
    with pytest.raises(ape.ApeError, match=f"hosts: as a hostfile, line 3: .*{message}"):
        load(f"n1\n\n{line}\n")


@pytest.mark.parametrize("setting", ["binding=user:0,1", "cores-per-socket=4", "max_slots=1"])
def test_a_setting_that_ape_doesnt_use_is_warned_of(load, setting):
    with pytest.warns(UserWarning, match="ape ignores"):
        assert load(f"n1:2 {setting}") == {"n1": ("n1", 2)}


def test_a_hostfile_needs_a_slot(load):
    with pytest.raises(ape.ApeError, match="no host that has a slot"):
        load("head slots=0\n")


def test_an_empty_hostfile(load):
    with pytest.raises(ape.ApeError, match="lists no machines"):
        load("# none yet\n")
