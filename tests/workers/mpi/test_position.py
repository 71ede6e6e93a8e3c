import pytest

from ape.workers.mpi.position import position

STEP = {"SLURM_STEP_NUM_TASKS": "2", "SLURM_PROCID": "1"}
SHELL = {**STEP, "SLURM_PTY_PORT": "40000"}
PMI = {"PMI_SIZE": "3", "PMI_RANK": "2"}


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"SLURM_NTASKS": "2", "SLURM_PROCID": "0"}, (0, 1)),  # a batch script
        (STEP, (1, 2)),
        (STEP | PMI, (2, 3)),
        (SHELL, (0, 1)),
        (SHELL | PMI, (0, 1)),  # the shell's own, from --mpi=pmi2
        (SHELL | PMI | {"MPI_LOCALNRANKS": "3"}, (2, 3)),
        (SHELL | {"OMPI_COMM_WORLD_SIZE": "4", "OMPI_COMM_WORLD_RANK": "3"}, (3, 4)),
    ],
)
def test_only_a_launcher_that_started_this_program_counts(variables, expected, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert position() == expected
