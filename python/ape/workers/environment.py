"""The environment variables that change a measurement, or that mark a process as an MPI rank."""

import os

THREADS = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "NUMBA_NUM_THREADS",
)

# The rest are beginnings of names.
COMPUTING = (
    *("OMP_", "OPENBLAS_", "MKL_", "BLIS_", "NUMBA_", "NPY_", "MALLOC_"),
    *("PYTENSOR_FLAGS", "THEANO_FLAGS", "NVIDIA_TF32_OVERRIDE", "CUBLAS_", "CUDA_LAUNCH_BLOCKING"),
)
TRANSPORT = ("UCX_", "FI_", "MPIR_CVAR_", "I_MPI_FABRICS", "OMPI_MCA_btl", "OMPI_MCA_pml")
LOADING = ("PYTHONPATH", "LD_LIBRARY_PATH", "MPI4PY_", "APE_")
_MEMBERSHIP = (
    *("PMI_", "PMIX_", "HYDI_", "OMPI_COMM_WORLD_", "OMPI_UNIVERSE_", "OMPI_APP_"),
    *("OMPI_MCA_ess", "OMPI_MCA_orte", "OMPI_MCA_pmix", "SLURM_STEP_NUM_TASKS"),
)


def variables(beginnings: tuple[str, ...]) -> dict[str, str]:
    return {name: os.environ[name] for name in sorted(os.environ) if name.startswith(beginnings)}


def for_a_child() -> dict[str, str]:
    """A rank's child is not a rank, and must not take itself for one."""
    inherited = dict(os.environ)
    if any(name in inherited for name in ("PMI_RANK", "PMIX_RANK", "SLURM_STEP_NUM_TASKS")):
        return {key: value for key, value in inherited.items() if not key.startswith(_MEMBERSHIP)}
    return inherited
