"""What is known of a problem without xpfit, and what the manual promises for it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.linalg
from oracles import exact

LONG = np.longdouble
EPS = np.finfo(float).eps


@dataclass(frozen=True)
class Case:
    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray | None = None
    ridge: float = 0.0
    intercept: bool = True
    name: str = ""
    double: bool = True  # whether the device has float64

    @property
    def options(self):
        return {"ridge": self.ridge, "intercept": self.intercept}

    @cached_property
    def eps(self):
        return float(np.finfo(self.X.dtype).eps)

    @cached_property
    def w(self):
        return np.ones(len(self.X)) if self.weights is None else self.weights.astype(float)

    def rows(self, chosen):
        weights = None if self.weights is None else self.weights[chosen]
        return replace(self, X=self.X[chosen], y=self.y[chosen], weights=weights)

    @cached_property
    def centred(self):
        """[X y], centred and weighted, with the ridge's rows beneath."""
        table, n = np.column_stack([self.X, self.y]).astype(LONG), self.X.shape[1]
        if self.intercept:
            table = table - table[self.w.argmax()]
            table = table - np.average(table, 0, self.w)
        table = (table * np.sqrt(self.w)[:, None]).astype(float)
        return np.vstack([table, np.sqrt(self.ridge) * np.eye(n, n + 1)]) if self.ridge else table

    @cached_property
    def norms(self):
        return np.linalg.norm(self.centred[:, :-1], axis=0)

    @cached_property
    def noise(self):
        """Each column's, as the manual defines it."""
        stored = 2 * self.eps * np.sqrt(self.w @ self.X.astype(float) ** 2)
        return stored + (64 * EPS if self.double else 8 * self.eps) * self.norms

    @cached_property
    def clearances(self):
        """The singular values, in units of the columns' noise."""
        return scipy.linalg.svdvals(self.centred[:, :-1] / np.where(self.noise > 0, self.noise, 1))

    @property
    def has_few_rows(self):
        return np.count_nonzero(self.w) - self.intercept < self.X.shape[1]

    @cached_property
    def pseudoinverse(self):
        """Of wide rows: in each row, the coefficients for a weighted y that is a unit vector."""
        units = np.eye(len(self.X))[self.w > 0] / np.sqrt(self.w[self.w > 0])[:, None]
        return np.array([exact(self.X, y, self.weights, **self.options)[1] for y in units])

    @property
    def least_norm_fits_noise(self):
        """Whether, for some y, the noise of wide columns matters as much to the fit as they do."""
        return self.has_few_rows and np.linalg.norm(self.pseudoinverse * self.noise) > 0.5

    @property
    def stretch(self):
        """By how much the standardised solution of least norm can exceed the standardised y."""
        return np.linalg.norm(self.pseudoinverse * self.norms, 2)

    @cached_property
    def rank(self):
        """The rank if it is beyond doubt, and None if rounding blurs it."""
        values = self.clearances
        kept = int((values > 8).sum())
        most = self.X.shape[1] if self.ridge else (self.w > 0).sum() - self.intercept
        if kept == min(most, self.X.shape[1]):
            return kept
        exactly = "dependent" in self.name and not self.ridge and (values[kept:] < 0.5).all()
        return kept if exactly and kept == np.linalg.matrix_rank(self._pattern) else None

    @property
    def _pattern(self):
        X = self.X[self.w > 0].astype(float)
        X = X - X[0] * self.intercept
        return X / np.maximum(abs(X).max(0), 1e-300)

    @cached_property
    def condition(self):
        if not self.rank:
            return np.inf
        scaled = self.centred[:, :-1] / np.where(self.norms > 0, self.norms, 1)
        values = scipy.linalg.svdvals(scaled)
        return values[0] / values[self.rank - 1]

    @cached_property
    def solution(self):
        """The exact intercept and coefficients, where they are clear and cheap enough."""
        if self.rank is None or min(self.X.shape) > 9:
            return None
        return exact(self.X, self.y, self.weights, self.ridge, self.intercept)

    @cached_property
    def least_norm(self):
        """By an SVD cut at the known rank, with the largest norm that such a y could give it.

        It serves where exact arithmetic is too slow, and is None unless it has digits to spare.
        """
        U, values, V = np.linalg.svd(self.centred[:, :-1], full_matrices=False)
        if not self.rank or self.eps * values[0] > 1e-5 * values[self.rank - 1]:
            return None
        y, kept = self.centred[:, -1], slice(self.rank)
        return (y @ U[:, kept] / values[kept]) @ V[kept], np.linalg.norm(y) / values[self.rank - 1]

    def error(self, coef):
        """Standardised, and relative to the larger of the coefficients and y."""
        truth = self.solution[1]
        size = max(np.linalg.norm(truth * self.norms), np.linalg.norm(self.centred[:, -1]))
        size = max(size, EPS * np.linalg.norm(self.y.astype(float)), 1e-300)  # y may be constant
        return np.linalg.norm((coef - truth) * self.norms) / size

    @cached_property
    def promise(self):
        """The error that rows which can be read again are fitted to."""
        limit, most = (1e-12, 1e8) if self.eps == EPS else (1e-5, 1e3)
        return limit if self.condition <= most else max(limit, self.like_a_qr)

    @cached_property
    def like_a_qr(self):
        """Ten times Wedin's bound for a backward error of eps. One QR's own error is luck."""
        size = max(np.linalg.norm(self.solution[1] * self.norms), 1e-300)
        size = max(size, np.linalg.norm(self.centred[:, -1]))
        residual = np.sqrt(2 * self.w.sum() * self.cost(*self.solution))
        return 10 * self.eps * self.condition * (1 + self.condition * residual / size)

    @property
    def promised_only_a_qr(self):
        """Of wide rows, which are beyond the first two lines of the manual's table."""
        stretched = self.stretch > (1e8 if self.eps == EPS else 1e3)
        return stretched or not self.double or self.is_blurred

    @property
    def is_blurred(self):
        """Whether rounding settles the least norm of rows that are fewer than the columns."""
        (m, n), held = self.X.shape, self.ridge >= 4 * self.noise.max() ** 2
        return m >= n or (not held and replace(self, ridge=0.0).rank is None)

    @cached_property
    def effect_of_rounding(self):
        """The error that comes of moving each column by eps of its size, as a QR does."""
        moves = np.random.default_rng(0).standard_normal((4, *self.X.shape))
        moves *= self.noise / 2 / np.sqrt(np.where(self.w > 0, self.w, np.inf))[:, None]
        moved = (exact(self.X + move, self.y, self.weights, **self.options) for move in moves)
        return max(self.error(coef) for _, coef in moved)

    def squared_error(self, intercept, coef):
        """The weighted mean of the squared residuals, about a row so that offsets cost nothing."""
        X, y, coef = self.X.astype(LONG), self.y.astype(LONG), np.asarray(coef, LONG)
        at = self.w.argmax()
        level = X[at] @ coef + LONG(intercept) - y[at]
        return float(np.average(((X - X[at]) @ coef - (y - y[at]) + level) ** 2, weights=self.w))

    def cost(self, intercept, coef):
        penalty = self.ridge * np.sum(np.asarray(coef, float) ** 2) / self.w.sum()
        return (self.squared_error(intercept, coef) + penalty) / 2

    @cached_property
    def lapack(self):
        """The intercept and coefficients from NumPy's lstsq, rounded as xpfit's are."""
        (m, n), roots = self.X.shape, np.sqrt(self.w)[:, None]
        A = np.column_stack([np.full(m, float(self.intercept)), self.X]) * roots
        A = np.vstack([A, np.sqrt(self.ridge) * np.eye(n, n + 1, 1)])
        target = np.r_[self.y * roots[:, 0], np.zeros(n)]
        theta = np.linalg.lstsq(A, target, self.eps * max(m, n))[0].astype(self.X.dtype)
        return theta[0] * self.intercept, theta[1:]

    @cached_property
    def damped(self):
        """The same by a QR with each column's noise as a further ridge, which no scaling upsets."""
        n = self.X.shape[1]
        noise = np.where(self.noise > 0, self.noise, 1)
        rows = np.vstack([self.centred / np.r_[noise, 1], np.eye(n, n + 1)])
        R = np.linalg.qr(rows, "r")
        coef = scipy.linalg.solve_triangular(R[:n, :n], R[:n, n]) / noise
        intercept = np.average(self.y - self.X.astype(LONG) @ coef, weights=self.w)
        return float(intercept) * self.intercept, coef

    def rounding(self, intercept, coef):
        """How far the columns' noise, and rounding the sum, can move a typical residual."""
        terms = abs(self.X.astype(float)) @ abs(coef) + abs(intercept) + abs(self.y)
        of_columns = self.noise @ abs(coef) / np.sqrt(self.w.sum())
        return of_columns + 4 * self.eps * np.sqrt(np.average(terms**2, weights=self.w))
