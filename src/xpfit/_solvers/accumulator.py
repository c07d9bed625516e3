"""An exact fit from batches of rows."""

import functools
from typing import Any, NamedTuple, Self

from xpfit._backends import Array, Backend
from xpfit._data import frame
from xpfit._data.array import backend_for, check_together, float_named
from xpfit._data.flaws import check_values
from xpfit._data.prepare import check_memory, concrete, prepare, whole
from xpfit._data.rows import Labels, Rows
from xpfit._data.source import Source
from xpfit._errors import Status
from xpfit._factor import factor as factors
from xpfit._factor.centre import Centre
from xpfit._factor.compress import compress
from xpfit._factor.factor import Compressed, Factor
from xpfit._factor.system import System
from xpfit._model.fit import Fit
from xpfit._solvers.normal_equation import normal_equation

# Rounding error grows with the length of a chain of merges, so each factor takes this many and then
# moves up a level. Four levels hold a million of them.
_CHAIN = 32
_MAX_WAITING = 256  # batches that are too short to factor by themselves


class _Kind(NamedTuple):
    """What all batches must have in common."""

    example: Array  # shows the library and device
    dtype: str
    columns: int
    targets: int
    labels: Labels


class Accumulator:
    """Collects batches of rows in memory that does not grow with them.

    >>> acc = xpfit.Accumulator()
    >>> for x, y in [([0, 1], [1, 3]), ([2], [5]), ([3, 4], [7, 9])]:
    ...     _ = acc.update(x, y)
    >>> acc.solve().coef.round(12)
    array([2.])

    The fit is as accurate as a Householder QR of all the rows. An accumulator can be pickled, and
    handed to either solver in place of X and y.

    Attributes
    ----------
    rows : int
        The number of rows so far.
    """

    def __init__(self) -> None:
        self.rows = 0
        self._weighted = False
        self._had_graph = False
        self._kind: _Kind | None = None
        self._levels: list[tuple[int, Factor | None]] = []
        self._waiting: list[Rows] = []
        self._guide: System | None = None

    def update(self, X: Any, y: Any, weights: Any = None) -> Self:
        """Add a batch, in place. A bad one raises and leaves the accumulator as it was."""
        labels = self._kind.labels if self._kind else Labels()
        X = frame.select(X, labels.columns) if labels.columns else X
        y = frame.select(y, labels.targets, "y") if labels.targets else y
        return self._add(prepare(X, y, weights))

    def _add(self, given: Source) -> Self:
        source = concrete(given, "an Accumulator")
        be, n = source.backend, source.shape[-1]
        if len(source.shape) > 2:
            raise ValueError(f"a batch must have shape (m, n), not {source.shape}")
        kind = _Kind(be.full((0,), 0.0), _name(be, source.dtype), n, source.targets, source.labels)
        kind = self._agreed(kind)
        check_memory(source, merging=True)
        with be.scope():
            if source.in_memory and source.shape[0] < _enough_rows(n):
                self._wait(source, kind)
            else:
                factor, self._guide = _factor_of(source, self._guide)
                self._push(be, factor)
        self._kind, self.rows = kind, self.rows + source.count()
        self._weighted |= given.rows.weights is not None
        self._had_graph |= any(map(be.derivatives.has_graph, given.inputs))
        return self

    def merge(self, other: "Accumulator") -> Self:
        """Add all the rows of another accumulator, in place. The other is not changed."""
        if not isinstance(other, Accumulator):
            raise TypeError(f"can merge only an Accumulator, not {type(other).__name__}")
        if other._kind is not None:
            kind = self._agreed(other._kind)
            be = backend_for(kind.example)
            with be.scope():
                self._push(be, other._total())
            self._kind, self.rows = kind, self.rows + other.rows
            self._weighted |= other._weighted
            self._had_graph |= other._had_graph
        return self

    def solve(self, ridge: Any = 0.0, intercept: bool = True) -> Fit:
        """The fit of the rows so far. It reads no row, and more may be added afterwards."""
        return normal_equation(self, ridge=ridge, intercept=intercept)

    def __repr__(self) -> str:
        return f"Accumulator({self.rows:,} rows)"

    def __copy__(self) -> Self:
        """The two share their lists, which are only ever replaced."""
        twin = type(self)()
        vars(twin).update(vars(self))
        return twin

    def __getstate__(self) -> dict[str, Any]:
        """One factor, in plain containers, so that a checkpoint outlives this class's layout."""
        if self._kind is None:
            return {"version": 1}
        factor = self._total()
        dtype, labels = self._kind.dtype, tuple(self._kind.labels)
        return {
            "version": 1,
            "rows": self.rows,
            "weighted": self._weighted,
            "had_graph": self._had_graph,
            "dtype": dtype,
            "labels": labels,
            "factor": (*factor.centre, factor.R, factor.qy, factor.rest),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["version"] != 1:
            raise ValueError("this Accumulator was saved by a newer xpfit; upgrade to read it")
        Accumulator.__init__(self)
        if "factor" in state:
            weight, shift, offset, R, qy, rest = state["factor"]
            factor = Factor(Centre(weight, shift, offset), R, qy, rest)
            self._begin(factor, state["dtype"], Labels(*state["labels"]), state["rows"])
            self._weighted = state["weighted"]
            self._had_graph = state.get("had_graph", False)  # release 0.1.0 did not record it

    def _begin(self, factor: Factor, dtype: str, labels: Labels, rows: int) -> None:
        example, (n, k) = backend_for(factor.R).full((0,), 0.0), factor.qy.shape
        self._kind = _Kind(example, dtype, n, k, labels)
        self._levels, self.rows = [(1, factor)], rows

    def _compressed(self) -> Compressed:
        if self._kind is None:
            raise ValueError("the Accumulator is empty; give it rows with update()")
        be, factor = backend_for(self._kind.example), self._total()
        if be.any(factor.centre.weight == 0):
            raise ValueError("weights are all zero; at least one row must count")
        dtype = float_named(be, self._kind.dtype)
        return Compressed(
            be,
            factor,
            dtype,
            self._kind.labels,
            None if self._weighted else self.rows,
            self._had_graph,
        )

    def _agreed(self, new: _Kind) -> _Kind:
        old = self._kind
        if old is None:
            return new
        check_together(old.example, new.example, "the batch", "the accumulator")
        for what in ("columns", "targets", "dtype"):
            if getattr(old, what) != getattr(new, what):
                raise ValueError(
                    f"the batch does not match the accumulator in its {what}: "
                    f"{getattr(new, what)} against {getattr(old, what)}"
                )
        old.labels.check_same(new.labels, "the accumulator's")
        columns = old.labels.columns or new.labels.columns
        targets = old.labels.targets or new.labels.targets
        return old._replace(labels=old.labels._replace(columns=columns, targets=targets))

    def _wait(self, source: Source, kind: _Kind) -> None:
        """Keep a copy of a short batch, since factoring costs n³ however few the rows."""
        check_values(source)
        be, (X, y, weights, _) = source.backend, whole(source, "a batch").arrays
        X, y = (be.cast(be.dense(x), be.floating(x.dtype), copy=True) for x in (X, y))
        weights = be.full((X.shape[0], 1), 1.0) if weights is None else be.cast(weights, copy=True)
        waiting = [*self._waiting, Rows(backend_for(X), X, y, weights)]
        rows = sum(batch.X.shape[0] for batch in waiting)
        if rows >= _enough_rows(kind.columns) or len(waiting) >= _MAX_WAITING:
            self._push(backend_for(X), _of_batches(waiting))
            waiting = []
        self._waiting = waiting

    def _push(self, be: Backend, factor: Factor) -> None:
        """As one is added to a number in base ``_CHAIN``: a full level carries into the next."""
        levels: list[tuple[int, Factor | None]] = []
        for count, held in [*self._levels, (0, None)]:
            factor = factor if held is None else factors.merge(be, held, factor)
            if count + 1 < _CHAIN:
                self._levels = [*levels, (count + 1, factor), *self._levels[len(levels) + 1 :]]
                return
            levels.append((0, None))

    def _total(self) -> Factor:
        assert self._kind is not None
        be = backend_for(self._kind.example)
        with be.scope():
            parts = [_of_batches(self._waiting)] if self._waiting else []
            parts += [held for _, held in self._levels if held is not None]
            return functools.reduce(functools.partial(factors.merge, be), parts)


def accumulated(source: Source, factor: Factor | None = None) -> Accumulator:
    """An accumulator of a source's rows. With the factor that a fit has left, it reads none."""
    rows = Accumulator()
    if factor is None:
        return rows._add(source)
    rows._begin(factor, _name(source.backend, source.dtype), source.labels, source.count())
    rows._weighted = source.rows.weights is not None
    rows._had_graph = any(map(source.backend.derivatives.has_graph, source.inputs))
    return rows


def _name(be: Backend, dtype: Any) -> str:
    return "float32" if dtype == be.xp.float32 else "float64"


def _enough_rows(columns: int) -> int:
    return max(8 * columns, 1024)


def _of_batches(batches: list[Rows]) -> Factor:
    be, arrays = batches[0].backend, ((batch.X, batch.y, batch.weights) for batch in batches)
    X, y, weights = map(be.xp.concat, zip(*arrays, strict=True))
    return _factor_of(Source(Rows(be, X, y, weights), X.dtype, Labels()))[0]


def _factor_of(source: Source, guide: System | None = None) -> tuple[Factor, System | None]:
    """With the guide for the next batch."""
    factor, status, next_guide = compress(source, guide)
    if source.backend.any(status != Status.OK.value):
        check_values(source)  # or else the weights are all zero, which a batch's may be
        return factors.empty(source.backend, source.shape[-1], source.targets), guide
    return factors.square(source.backend, factor), next_guide
