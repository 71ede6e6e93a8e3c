"""Jobs under the real launcher, and each way in which one can fail."""

import os
import signal
import sys
import time
from ipaddress import ip_address
from pathlib import Path

import numpy as np
import psutil
import pytest

import ape
from ape.errors import WorkerError
from ape.frontends.numpy_arrays import NumpyArrays
from ape.graph.protocols import Frontend
from ape.workers import environment
from ape.workers.session import start_workers
from tests.timings import toys
from tests.workers.namespaces import make_hosts, ssh_arguments
from tests.workers.processes import assert_none_left, marked, run, script

pytestmark = pytest.mark.mpi


@pytest.fixture(autouse=True)
def nothing_is_left(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("working")
    monkeypatch.chdir(folder)
    yield
    assert_none_left()
    assert not list(folder.iterdir())


def pair(mpi=None, **second):
    machines = {"a": {"address": "localhost"}, "b": {"address": "localhost", **second}}
    return ape.Cluster(machines, {}, mpi=mpi)


def start(cluster):
    with start_workers(cluster):
        pass


def python_that_first_runs(code, folder):
    (folder / "sitecustomize.py").write_text(code)
    return script(folder / "python", f'PYTHONPATH={folder}:$PYTHONPATH exec {sys.executable} "$@"')


def test_each_machine_has_its_own_python_and_threads_and_every_core(tmp_path):
    folder = tmp_path / "a b; $(touch x)"  # no shell sees this
    folder.mkdir()
    python = script(folder / "python", f'CHOSEN=yes exec {sys.executable} "$@"')

    def look():
        return os.getenv("CHOSEN"), os.getenv("MKL_NUM_THREADS"), os.sched_getaffinity(0)

    with start_workers(pair(python=python, threads=3)) as workers:
        assert workers.of("a").call(look) == look()
        assert workers.of("b").call(look) == ("yes", "3", os.sched_getaffinity(0))


def test_idle_workers_do_not_spin():
    with start_workers(pair()) as workers:
        workers.of("b").call(int)
        processes = marked()
        before = sum(sum(process.cpu_times()[:2]) for process in processes)
        time.sleep(0.5)
        assert sum(sum(process.cpu_times()[:2]) for process in processes) - before < 0.1


def test_workers_on_one_host_take_turns_and_stray_prints_break_nothing(tmp_path, capfd):
    def chatty(x):
        print("x" * 100_000)
        os.write(2, b"\xff noise\n")
        with (tmp_path / "log").open("a") as log:
            print(os.getpid(), file=log)
        return x

    profile = ape.profile(toys.graph(y=(chatty, "x")), pair(), fresh=True)
    assert all(profile.cost("chatty_1", machine).samples for machine in "ab")
    pids = (tmp_path / "log").read_text().split()
    assert len(set(pids)) == 2
    assert pids == sorted(pids, key=pids.index)
    assert capfd.readouterr() == ("", "")


def test_distinct_hosts_measure_at_the_same_time(tmp_path):
    code = """if True:
        import pathlib, socket, sys, time, ape
        from tests.timings import toys

        def meet(x, folder=pathlib.Path(sys.argv[1]).parent):
            (folder / f"{socket.gethostname()}.here").touch()
            while len(list(folder.glob("*.here"))) < 2:
                time.sleep(0.01)
            return x

        cluster = ape.Cluster.load(sys.argv[1])
        profile = ape.profile(toys.graph(y=(meet, "x")), cluster, timeout_seconds=30)
        print([profile.cost("meet_1", name).reason for name in profile.machines])
    """
    with make_hosts(tmp_path, ["alpha", "beta"]) as hosts:
        cluster = hosts.cluster_file("links = []")
        done = run(*hosts.entry, sys.executable, "-c", code, cluster, cwd=Path(__file__).parents[3])
    assert done.stdout == "[None, None]\n", done.stderr


def test_each_machine_lands_on_its_own_host_in_whatever_order_they_are_listed(tmp_path):
    code = """if True:
        import socket, sys, ape
        from ape.workers.session import start_workers
        listed = ape.Cluster.load(sys.argv[1])
        machines = {"localhost": {}, **listed.machines, "again": listed.machines["alpha"]}
        with start_workers(ape.Cluster(machines, mpi=listed.mpi)) as workers:
            print(*map(workers.hostname, machines))
    """
    with make_hosts(tmp_path, ["alpha", "beta"]) as hosts:
        done = run(*hosts.entry, sys.executable, "-c", code, hosts.cluster_file())
    assert done.stdout.split() == [os.uname().nodename, "alpha", "beta", "alpha"], done.stderr


@pytest.mark.parametrize(
    ("ssh", "cause"),
    [('echo "ssh: $*: No route to host" >&2; exit 255', "gave up"), ("sleep 600", "no answer")],
)
def test_an_unreachable_host_is_named(tmp_path, ssh, cause):
    called = tmp_path / "called"
    arguments = ssh_arguments(script(tmp_path / "ssh", f"touch '{called}'; {ssh}"), hub="127.0.0.1")
    mpi = {"args": arguments, "start_seconds": 3 if cause == "no answer" else 60}
    with pytest.raises(WorkerError, match=r"machine 'b' \(address 127.0.0.9\): ") as caught:
        start(pair(mpi, address="127.0.0.9"))
    if "already filled" in str(caught.value) and not called.exists():
        pytest.skip("this launcher takes 127.0.0.9 for its own host, and so calls no ssh")
    assert cause in str(caught.value).partition(": ")[2]


def test_a_missing_launcher_is_explained(tmp_path, monkeypatch):
    with pytest.raises(WorkerError, match="'no-mpiexec' was not found"):
        start(pair({"launcher": "no-mpiexec"}))
    with pytest.raises(WorkerError, match="neither MPICH nor Open MPI"):
        start(pair({"launcher": script(tmp_path / "other", "echo slurm 24")}))
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr("sysconfig.get_path", lambda _: str(tmp_path))
    with pytest.raises(WorkerError, match=r"no mpiexec is on PATH.*pip install"):
        start(pair())


def test_a_missing_python_is_named(tmp_path):
    with pytest.raises(WorkerError, match="no worker started on machine 'b'") as caught:
        start(pair(python=str(tmp_path / "python")))
    assert "no answer" not in str(caught.value)


OTHER_MPI = """
from ape.workers.mpi import mpi_library
real = mpi_library.library_version
mpi_library.library_version = lambda: "MPICH 4.0" if "Open" in real() else "Open MPI 5.0"
"""


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("import platform; platform.python_version = lambda: '3.99.0'", "has Python 3.99.0, not"),
        ("import ape; ape.__version__ = '0.0.1'", "has ape 0.0.1, not"),
        ("import sys; sys.modules['mpi4py'] = None", "MPI doesn't load.*pip install"),
        ("import sys; sys.modules['ape'] = None", "could not run ape(?s:.*)No module named"),
        (OTHER_MPI, "the launcher is .*, but mpi4py loads"),
    ],
    ids=["Python", "ape", "no mpi4py", "no ape", "launcher"],
)
def test_a_mismatch_is_explained(tmp_path, code, message):
    with pytest.raises(WorkerError, match=f"machine 'b'.*{message}"):
        start(pair(python=python_that_first_runs(code, tmp_path)))


def test_another_version_of_the_graph_library_is_explained(tmp_path):
    class Importer(toys.Importer):
        def versions(self, runner):
            return {"toys": "2" if os.getenv("MKL_NUM_THREADS") == "7" else "1"}

    with pytest.raises(WorkerError, match="'b': it has toys 2, but the graph was made with 1"):
        ape.profile(
            toys.graph(Frontend(Importer(), NumpyArrays()), y=(np.sin, "x")), pair(threads=7)
        )


def test_ranks_in_separate_worlds_are_noticed(tmp_path):
    code = "from ape.workers.mpi import mpi_library as mpi;"
    code += "mpi.world = lambda: mpi.library().COMM_SELF;"
    code += "mpi.library().Init()"
    cluster = pair(python=python_that_first_runs(code, tmp_path))
    cluster.machines["a"] = cluster.machines["b"]
    with pytest.raises(WorkerError, match="world of 1, not 2: the launcher"):
        start(cluster)


def test_a_node_that_raises_is_named_with_its_machine():
    def picky(x):
        if os.getenv("MKL_NUM_THREADS") == "7":
            raise ArithmeticError("not here")
        return x

    with pytest.raises(ape.ApeError, match=r"picky_1 on b: .*ArithmeticError: not here"):
        ape.profile(toys.graph(y=(picky, "x")), pair(threads=7))


@pytest.mark.parametrize(
    ("victim", "how", "message"),
    [
        ("0", signal.SIGKILL, "machine 'a' .* was lost"),
        ("1", signal.SIGKILL, "machine 'b' .* was lost"),  # idle, and not the one being waited for
        ("0", signal.SIGSTOP, "machine 'a' .* gave no answer"),
    ],
)
def test_a_lost_rank_ends_the_job_and_is_named(victim, how, message):
    def stall(x):
        time.sleep(600)

    def strike(stage, node, *_):
        if node == "stall_1":
            shared.update(region.path for p in marked() for region in p.memory_maps())
            [rank] = [p for p in marked() if p.cmdline()[1::2] == ["-c", victim]]
            rank.send_signal(how)

    shared = set()
    graph, timeout = toys.graph(y=(stall, "x")), 1 if how == signal.SIGSTOP else 60
    with pytest.raises(WorkerError, match=f"while measuring stall_1 on a: {message}"):
        ape.profile(graph, pair(), timeout_seconds=timeout, progress=strike)
    assert not [path for path in shared if path.startswith("/dev/shm/") and Path(path).exists()]


def test_a_job_on_one_host_listens_beyond_loopback_only_on_its_launchers_ports(monkeypatch):
    def exposed(process):
        listening = (c.laddr for c in process.net_connections() if c.status == psutil.CONN_LISTEN)
        return {address for address in listening if not ip_address(address.ip).is_loopback}

    for name in environment.variables(environment.TRANSPORT):  # a site's choice is respected
        monkeypatch.delenv(name)
    with start_workers(pair()) as workers:
        for rank in workers.ranks.values():
            process = psutil.Process(rank.call(os.getpid))
            assert exposed(process) <= exposed(process.parent())  # Hydra's are inherited
        assert not exposed(psutil.Process())
