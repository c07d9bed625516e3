"""Some of the rows, named by a NumPy array of indices."""

from typing import Any

import numpy as np

from xpfit._backends import Array
from xpfit._data import frame
from xpfit._data.array import backend_for
from xpfit._data.rows import Rows, Source


def taken(x: Any, rows: Array) -> Any:
    """Those rows of an array or a frame. None stays None."""
    if x is None:
        return None
    if frame.is_frame(x):
        return frame.wrap(x, "X")[rows].to_native()
    be = backend_for(x)
    if be.library == "numpy":
        return x[..., rows, :] if isinstance(x, frame.Columns) else x[rows]
    chosen = be.xp.take(x, be.from_numpy(rows.ravel()), axis=0)
    return be.xp.reshape(chosen, (*rows.shape, *x.shape[1:]))


def without(source: Source, rows: Array) -> Source:
    """The other rows of a source in memory. Tall ones are not copied: these get no weight."""
    (be, X, y, weights, _), (m, n) = source.rows, source.shape
    kept = np.ones(m, bool)
    kept[rows] = False
    if m - len(rows) < n:
        X, y, weights = (taken(x, np.flatnonzero(kept)) for x in (X, y, weights))
    else:
        present = be.from_numpy(kept[:, None], be.widest)
        weights = present if weights is None else present * be.cast(weights)
    return Source(Rows(be, X, y, weights), source.dtype, source.labels)
