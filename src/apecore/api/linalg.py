"""Products, factorisations and solves, through cuBLAS and cuSOLVER."""

from apecore.linalg.eigen import eigh, eigh_gradient
from apecore.linalg.factors import cholesky, lu_factor, permutation
from apecore.linalg.handles import WORKSPACE_NBYTES, give_own_handles
from apecore.linalg.products import matmul
from apecore.linalg.solves import inverse, solve, solve_cholesky, solve_triangular, symmetric

__all__ = [
    "WORKSPACE_NBYTES",
    "cholesky",
    "eigh",
    "eigh_gradient",
    "give_own_handles",
    "inverse",
    "lu_factor",
    "matmul",
    "permutation",
    "solve",
    "solve_cholesky",
    "solve_triangular",
    "symmetric",
]
