"""Linear algebra: products of tall blocks, and small factorisations."""

import math
from collections.abc import Sequence
from typing import Any

from xpfit._backends import tuning
from xpfit._backends.arrays import Part
from xpfit._backends.types import Array, Kernel


class Algebra(Part):
    def shifted(self, x: Array, shift: Array | None, scale: Array | None, dtype: Any) -> Array:
        """``(x - shift) * scale`` for a row ``shift`` and a column ``scale``, or None."""
        x = self.be.cast(x, dtype) if shift is None else self.be.cast(x, shift.dtype) - shift
        x = self.be.cast(x, dtype)
        return x if scale is None else x * scale

    def working_copy(self, x: Array) -> Array:
        """``x`` in the widest float, laid out for many elementwise operations."""
        return self.be.cast(x)

    def transposed(self, x: Array) -> Array:
        return x.mT

    def _run_length(self, narrower: int, wider: int) -> int:
        """The rows in each product of a batch, for operands of these widths.

        One long, thin product cannot fill the cores, and its running sums lose digits.
        """
        most = tuning.GPU_SHORT_RUN_COLUMNS if self.be.on_gpu else tuning.CPU_SHORT_RUN_COLUMNS
        return tuning.SHORT_RUN if wider <= most else max(tuning.LONG_RUN, 4 * narrower)

    def cross(self, a: Array, b: Array) -> Array:
        """``a.mT @ b`` for tall matrices, in the widest float."""
        xp, rows = self.be.xp, a.shape[-2]
        run = self._run_length(*sorted((a.shape[-1], b.shape[-1])))
        if rows < 2 * run:
            return self.be.cast(a.mT @ b)
        cut = rows - rows % run
        left, right = (
            xp.reshape(x[..., :cut, :], (*x.shape[:-2], -1, run, x.shape[-1])) for x in (a, b)
        )
        total = xp.sum(left.mT @ right, axis=-3, dtype=self.be.widest)
        return total if cut == rows else total + self.cross(a[..., cut:, :], b[..., cut:, :])

    def panels(self, a: Array) -> tuple[Array, ...]:
        """``a.mT @ a`` as bands of rows from the diagonal on, which saves nearly half the work.

        The bands depend on the columns alone, so that those of all blocks can be added.
        """
        n = a.shape[-1]
        height = self._panel_height(n)
        bands = range(0, n, height)
        return tuple(self.cross(a[..., i : min(i + height, n)], a[..., i:]) for i in bands)

    def _panel_height(self, columns: int) -> int:
        least = tuning.GPU_PANEL if self.be.on_gpu else tuning.CPU_PANEL
        return columns if columns < 1.5 * least else max(least, columns // 192 * 16)

    def symmetric(self, panels: Sequence[Array]) -> Array:
        """The matrix whose panels these are."""
        whole = panels[-1]
        for panel in panels[-2::-1]:
            below = self.be.xp.concat([panel[..., panel.shape[-2] :].mT, whole], axis=-1)
            whole = self.be.xp.concat([panel, below], axis=-2)
        return whole

    def joins(self, m: int, n: int) -> bool:
        """Whether such a matrix is quicker multiplied together with a few more columns."""
        return n <= tuning.JOINED_COLUMNS

    def joint_gram(
        self, columns: Sequence[tuple[Array, Array | None]], last: Array, weighted: bool
    ) -> Array:
        """The Gram matrix of shifted matrices and ``last`` side by side, scaled by it if asked."""
        scale = last if weighted else None
        parts = [self.shifted(x, shift, scale, last.dtype) for x, shift in columns]
        whole = self.be.xp.concat([*parts, last], axis=-1)
        return self.cross(whole, whole)

    def cholesky(self, a: Array) -> Array:
        """The upper factor, with NaN for a matrix that is not positive definite."""
        return self._nan_on_failure(self.be.xp.linalg.cholesky, a).mT

    def invert_upper(self, r: Array) -> Array:
        """The inverse of a triangular matrix, which is not finite if there is none."""
        return self._nan_on_failure(self.be.xp.linalg.inv, r)

    def qr_upper(self, a: Array) -> Array:
        return self.be.xp.linalg.qr(a)[1]

    def svd(self, a: Array) -> tuple[Array, Array, Array]:
        """The thin SVD, taking what is not finite as zero: LAPACK can hang on an infinity."""
        return self.be.xp.linalg.svd(self._finite(a), full_matrices=False)

    def singular_values(self, a: Array) -> Array:
        """Those of ``svd``. LAPACK has a quicker and sharper method for them alone."""
        return self.svd(a)[1] if self.be.on_gpu else self.be.xp.linalg.svdvals(self._finite(a))

    def _finite(self, a: Array) -> Array:
        return self.be.xp.where(self.be.xp.isfinite(a), a, 0.0)

    def _nan_on_failure(self, function: Kernel, a: Array) -> Array:
        try:
            return function(a)
        except (ValueError, RuntimeError):
            if a.ndim == 2:
                return self.be.xp.full_like(a, math.nan)
            each = [self._nan_on_failure(function, x) for x in self.be.xp.unstack(a)]
            return self.be.xp.stack(each)
