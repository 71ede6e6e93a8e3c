"""The environment variables that change a measurement, or that mark a process as an MPI rank."""

import os

THREADS = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "NUMBA_NUM_THREADS",
)

# What ape's own processes start with, unless the user has set these. The value is the log2 of the
# cycles for which OpenBLAS's idle threads spin: see `tuning.shorten_blas_spin`.
BLAS_SPIN = "OPENBLAS_THREAD_TIMEOUT"
DEFAULTS = {BLAS_SPIN: "18"}

# Keeps the ranks of a job on one host from listening on its network. They use shared memory.
LOOPBACK_ONLY = {"UCX_NET_DEVICES": "lo", "OMPI_MCA_btl": "self,vader"}

# The rest are prefixes of names.
COMPUTING = (
    *("OMP_", "OPENBLAS_", "MKL_", "BLIS_", "NUMBA_", "NPY_", "MALLOC_", "GLIBC_TUNABLES"),
    *("PYTENSOR_FLAGS", "THEANO_FLAGS", "NVIDIA_TF32_OVERRIDE", "CUBLAS_", "CUDA_LAUNCH_BLOCKING"),
    "APE_IGNORE_CONTENTION",
)
TRANSPORT = ("UCX_", "FI_", "MPIR_CVAR_", "I_MPI_FABRICS", "OMPI_MCA_btl", "OMPI_MCA_pml")
LOADING = ("PYTHONPATH", "LD_LIBRARY_PATH", "MPI4PY_", "APE_")
_MEMBERSHIP = (
    *("PMI_", "PMIX_", "HYDI_", "MPI_LOCAL", "OMPI_COMM_WORLD_", "OMPI_UNIVERSE_", "OMPI_APP_"),
    *("OMPI_MCA_ess", "OMPI_MCA_orte", "OMPI_MCA_pmix", "SLURM_STEP_NUM_TASKS"),
)


def variables(prefixes: tuple[str, ...]) -> dict[str, str]:
    """The variables with those prefixes that are set, and not to ape's own default."""
    return {
        name: value
        for name, value in sorted(os.environ.items())
        if name.startswith(prefixes) and DEFAULTS.get(name) != value
    }


def for_a_child() -> dict[str, str]:
    """The environment of a process that ape starts. A rank's child must not look like a rank."""
    inherited = DEFAULTS | dict(os.environ)
    if any(name in inherited for name in ("PMI_RANK", "PMIX_RANK", "SLURM_STEP_NUM_TASKS")):
        return {key: value for key, value in inherited.items() if not key.startswith(_MEMBERSHIP)}
    return inherited
