import os

import pytest

import ape
from ape import files
from ape.scheduling.run_record import RunRecord

LOADERS = [ape.Profile.load, ape.Plan.load, RunRecord.load, ape.CostTable.load, ape.Cluster.load]


@pytest.mark.parametrize("use", [*LOADERS, files.check_writable])
def test_what_cant_be_a_path_is_explained(use, tmp_path):
    (tmp_path / "loop").symlink_to("loop")
    for path, cause in [
        (None, "must be text or a Path, not None"),
        (0, "not int"),
        ({}, "not dict"),
        ("", "can't be a file's path"),
        ("a\0b", "can't be a file's path"),
        (tmp_path, "is a (directory|folder)"),
        (tmp_path / ("x" * 300), "too long"),
        (tmp_path / "loop", "symbolic links"),
    ]:
        with pytest.raises(ape.ApeError, match=cause):
            use(path)


@pytest.mark.parametrize("load", LOADERS)
def test_a_huge_file_is_refused_unread(load, tmp_path):
    (tmp_path / "sparse").touch()
    os.truncate(tmp_path / "sparse", 2**36)
    with pytest.raises(ape.ApeError, match=r"larger than ape's limit of (1 GiB|4 MiB)"):
        load(tmp_path / "sparse")


def test_an_endless_file_is_refused():
    with pytest.raises(ape.ApeError, match="limit of 4 MiB"):
        ape.Cluster.load("/dev/zero")


def test_a_file_may_be_as_large_as_the_limit(tmp_path):
    data = os.urandom(5 * 2**20)
    (tmp_path / "file").write_bytes(data)
    assert files.read_bytes(tmp_path / "file", len(data)) == data
