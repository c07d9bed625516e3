"""Products in the shapes that suit XLA, and its own factorisations."""

import jax.numpy as jnp
import numpy as np
from jax import lax

from xpfit._backends import tuning
from xpfit._backends.algebra import Algebra
from xpfit._backends.types import Native


class JaxAlgebra(Algebra):
    def cross(self, a: Native, b: Native) -> Native:
        # On a CPU, XLA would add up so few columns in one long run.
        if self.be.on_gpu or max(a.shape[-1], b.shape[-1]) <= 8:
            return super().cross(a, b)
        left = a.mT
        if a.dtype == np.float64 and min(a.shape[-1], b.shape[-1]) >= tuning.XLA_TRANSPOSED_COLUMNS:
            left = lax.optimization_barrier(left)
        return self.be.cast(left @ b)

    def _panel_height(self, columns: int) -> int:
        return columns if columns < tuning.XLA_PANEL_COLUMNS else -(-columns // 64) * 16

    def joins(self, m: int, n: int) -> bool:
        return n <= tuning.XLA_JOINED_COLUMNS

    def cholesky(self, a: Native) -> Native:
        return lax.linalg.cholesky(a, symmetrize_input=False).mT

    def invert_upper(self, r: Native) -> Native:
        identity = jnp.broadcast_to(jnp.eye(r.shape[-1], dtype=r.dtype), r.shape)
        return lax.linalg.triangular_solve(r, identity, left_side=True, lower=False)

    def qr_upper(self, a: Native) -> Native:
        return jnp.linalg.qr(a, mode="r")

    def svd(self, a: Native) -> tuple[Native, Native, Native]:
        if not self.be.on_gpu:
            return super().svd(a)
        # CUDA's default, Jacobi's method, stops short of full accuracy.
        finite: Native = self._finite(a)
        return lax.linalg.svd(finite, full_matrices=False, algorithm=lax.linalg.SvdAlgorithm.QR)
