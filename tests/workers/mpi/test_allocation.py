"""ape inside a job that someone else started."""

import json
import os
import sys
from pathlib import Path

import pytest

import ape
from ape.workers.mpi.launcher import find_launcher
from tests.workers.processes import APE, assert_none_left, run

pytestmark = pytest.mark.mpi


def mpiexec(count):
    launcher = find_launcher()
    allowances = ["--oversubscribe", "--allow-run-as-root"] if launcher.family == "Open MPI" else []
    return [launcher.path, *allowances, "-n", count]


def test_the_command_uses_the_ranks_and_only_one_speaks():
    done = run(*mpiexec(2), *APE, "links", "--json")
    assert done.returncode == 0, done.stderr
    links = {
        (link["source"], link["destination"]): link for link in json.loads(done.stdout)["links"]
    }
    assert links["local", "worker2"]["points"]
    assert_none_left()


def test_bad_input_ends_every_rank_with_one_message(tmp_path):
    (tmp_path / "hosts").write_text("elsewhere.invalid\n")
    done = run(*mpiexec(2), *APE, "links", "--cluster", tmp_path / "hosts")
    assert done.returncode == 2
    assert done.stderr.count("needs a rank of its own on elsewhere.invalid") == 1
    assert_none_left()


def test_settings_for_a_launch_are_warned_of(tmp_path):
    (tmp_path / "one.toml").write_text('[machines.localhost]\npython = "/no/python"')
    done = run(*mpiexec(2), *APE, "links", "--cluster", tmp_path / "one.toml")
    assert (done.returncode, done.stderr.count("ape ignores a cluster's `python`")) == (0, 1)


def test_every_rank_of_a_script_gets_the_profile(tmp_path):
    code = """if True:
        import dataclasses, os, sys, numpy, pytest, ape
        sys.path.insert(0, sys.argv[2])
        from tests.timings import toys
        cluster = ape.Cluster({name: {"address": "localhost"} for name in "ab"}, {})
        for op in (numpy.sin, numpy.cos):
            profile = ape.profile(toys.graph(y=(op, "x")), cluster)
        profile.save(f"{sys.argv[1]}/{os.getpid()}.json")
        own = dataclasses.replace(toys.graph(y=(op, "x")), samples={"x": numpy.ones(os.getpid())})
        with pytest.raises(ape.ApeError, match="all must pass the same graph"):
            ape.profile(own, cluster)
    """
    done = run(*mpiexec(3), sys.executable, "-c", code, tmp_path, Path(__file__).parents[3])
    assert done.returncode == 0, done.stderr
    first, second, third = map(ape.Profile.load, tmp_path.iterdir())
    assert first == second == third
    assert first.machines == ["a", "b"]


@pytest.mark.parametrize(
    ("size", "rank"),
    [("SLURM_STEP_NUM_TASKS", "SLURM_PROCID"), ("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK")],
)
def test_a_launcher_that_started_separate_worlds_is_explained(size, rank):
    alone = {"OMPI_MCA_ess_singleton_isolated": "1"}  # Open MPI 4 would look for a daemon
    done = run(*APE, "links", env=os.environ | alone | {size: "4", rank: "0"})
    assert done.returncode == 1
    assert "the launcher doesn't match" in done.stderr


def test_a_forked_child_that_exits_leaves_the_job_running():
    code = """if True:
        import os, sys
        from ape.workers.mpi.allocation import run_on_rank_zero
        run_on_rank_zero(int)
        if not os.fork():
            sys.exit()
        assert os.wait()[1] == 0
        sys.stdout.write(run_on_rank_zero(lambda: "ok"))
    """
    done = run(*mpiexec(2), sys.executable, "-c", code)
    assert (done.returncode, done.stdout) == (0, "okok"), done.stderr


@pytest.mark.parametrize("machine", ["local", "worker2"])
def test_a_node_that_exits_its_rank_fails_the_job(machine):
    code = f"""if True:
        import sys, numpy, ape
        from tests.made_up import plan_for
        from tests.timings import toys
        def sudden(x):
            return sys.exit(0) if armed else x
        graph, armed = toys.graph(y=(numpy.sin, "x"), z=(sudden, "y")), False
        placement = {{"sin_1": "worker2", "sudden_1": "{machine}"}}
        plan, armed = plan_for(graph, placement, ape.local_cluster(2)), True
        print("planned", flush=True)
        ape.run(graph, plan, ape.local_cluster(2))
    """
    done = run(*mpiexec(2), sys.executable, "-c", code, cwd=Path(__file__).parents[3])
    assert "planned" in done.stdout, done.stderr
    assert done.returncode != 0
    assert "InputError" not in done.stderr
    assert_none_left()
