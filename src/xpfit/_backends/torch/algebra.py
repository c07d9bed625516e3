"""PyTorch's own factorisations, and products without temporaries."""

from collections.abc import Sequence

import torch

from xpfit._backends import tuning
from xpfit._backends.algebra import Algebra
from xpfit._backends.types import Native


class TorchAlgebra(Algebra):
    def joins(self, m: int, n: int) -> bool:
        return n <= tuning.TORCH_JOINED_COLUMNS

    def joint_gram(
        self, columns: Sequence[tuple[Native, Native]], last: Native, weighted: bool
    ) -> Native:
        widths = [x.shape[-1] for x, _ in columns]
        whole = last.new_empty((*last.shape[:-1], sum(widths) + 1))
        *parts, ones = whole.split([*widths, 1], dim=-1)
        for (x, shift), part in zip(columns, parts, strict=True):  # straight into place
            if shift is None:
                part.copy_(x)
            else:
                torch.sub(self.be.cast(x, shift.dtype), shift, out=part)
        ones.fill_(1)
        return self.symmetric(self.panels(whole.mul_(last) if weighted else whole))

    def cholesky(self, a: Native) -> Native:
        lower, failed = torch.linalg.cholesky_ex(a)
        return torch.where(failed[..., None, None] == 0, lower.mT, torch.nan)

    def invert_upper(self, r: Native) -> Native:
        identity = torch.eye(r.shape[-1], dtype=r.dtype, device=r.device)
        return torch.linalg.solve_triangular(r, identity, upper=True)

    def qr_upper(self, a: Native) -> Native:
        return torch.linalg.qr(a, mode="r").R

    def svd(self, a: Native) -> tuple[Native, Native, Native]:
        # CUDA's default, Jacobi's method, stops short of full accuracy.
        driver = "gesvd" if self.be.device.type == "cuda" else None
        return torch.linalg.svd(a.nan_to_num(0.0, 0.0, 0.0), full_matrices=False, driver=driver)
