import pytest

import ape

MANY_LINKS = "links = [\n" + '  ["a", "b"],\n' * 5000 + "]\n[machines.a]\n[machines.b]\n"

REFUSED = {
    "line 1025: ape's limit is 1,024 machines": "".join(f"n{i}\n" for i in range(2000)),
    "there are 1,025 machines": "".join(f"[machines.n{i}]\n" for i in range(1025)),
    "more than 64 levels": "a" + ".a" * 100_000 + " = 1",
    "nested more than 64": "a = " + "[" * 100_000,
    "not valid TOML": "a = " + "9" * 5000,
    "machine 'b': `threads` can't be 0": MANY_LINKS + "threads = 0",
    "machine 'a': `threads` can't be": "[machines.a]\nthreads = " + "9" * 30,
    "lists no machines": "\n" * 200_000,
    "'b' is not key=value": "a" + " " * 200_000 + "b",
    "is not a host name": "!" * 200_000,
    "line 2: 'a' has another user": "me@a\na user=you",
    "NUL character": '[machines.a]\npython = "~\\u0000/python"',
    "can't be a machine's name": '[machines."a\\nb"]\naddress = "localhost"',
}


@pytest.mark.parametrize("cause", REFUSED)
def test_an_outlandish_cluster_gets_a_short_message(tmp_path, cause):
    (tmp_path / "cluster").write_text(REFUSED[cause])
    with pytest.raises(ape.ApeError, match=cause) as caught:
        ape.Cluster.load(tmp_path / "cluster")
    assert len(str(caught.value)) < 1000
