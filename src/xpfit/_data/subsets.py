"""Some of the rows, named by a NumPy array of indices."""

from dataclasses import replace
from typing import Any

import numpy as np

from xpfit._backends import Native
from xpfit._data import frame
from xpfit._data.array import backend_for
from xpfit._data.rows import Rows
from xpfit._data.source import Source


def taken(x: Any, rows: Native) -> Any:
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


def only(rows: Rows, places: Native) -> Rows:
    return rows.each(lambda x: taken(x, places))


def without(source: Source, places: Native) -> Source:
    """The other rows of a source in memory. Tall ones are not copied: these get no weight."""
    be, source, (m, n) = source.backend, source.in_units(None), source.shape
    kept = np.ones(m, bool)
    kept[places] = False
    if m - len(places) < n:
        return replace(source, rows=only(source.rows, np.flatnonzero(kept)))
    return source.reweighted(be.from_numpy(kept[:, None], be.widest))
