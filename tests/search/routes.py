"""Each route to a fit, and what must hold at its end."""

import warnings
from dataclasses import replace
from unittest import mock

import dask
import dask.array as da
import numpy as np
import scipy.sparse
from libraries import host

import xpfit
from xpfit import Status
from xpfit._backends import tuning


def failures(lib, case):
    """A line for each route that breaks a promise on this case."""
    routes = ROUTES + ON_NUMPY if lib.name == "numpy" else ROUTES
    for route in routes:
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            for expected in (xpfit.RankWarning, xpfit.ConvergenceWarning):
                warnings.simplefilter("ignore", expected)
            try:
                route(lib, case)
            except Exception as error:
                yield f"{route.__name__}: {type(error).__name__}: {str(error).splitlines()[0]}"


def member(fit, index=()):
    return [host(x)[index] for x in (fit.intercept, fit.coef, fit.loss, fit.status)]


def assert_same_square(found, expected, rounding, what):
    """To 1%, down to the rounding of the data."""
    gap = abs(np.sqrt(found) - np.sqrt(expected))
    assert gap <= 0.005 * np.sqrt(expected) + rounding, f"{what} {found:.3e}, not {expected:.3e}"


def check(lib, case, intercept, coef, loss, status, limit=None, streamed=False):
    """What holds for any input, and the promised accuracy where the exact answer is known."""
    cost, rounding = case.cost(intercept, coef), case.rounding(intercept, coef)
    assert_same_square(2 * loss, 2 * cost, rounding, "twice the loss is")
    if status == Status.NOT_CONVERGED:
        return
    unconverged = (limit or 0) * np.sqrt(case.cost(0, 0 * coef))
    # Large coefficients round more. That excuses them only where they are the right ones.
    most = rounding if case.rank is not None else min(rounding, 100 * case.rounding(*case.lapack))
    peers = [(case.lapack, most), (case.damped, rounding)] if case.ridge else [(case.lapack, most)]
    for peer, excused in peers:
        best, slack = case.cost(*peer), max(excused, case.rounding(*peer)) + unconverged
        assert np.sqrt(cost) <= np.sqrt(1.25 * best) + slack, f"J is {cost:.3e}, not {best:.3e}"
    if case.rank is not None:
        deficient = case.rank < case.X.shape[1]
        assert status == (Status.RANK_DEFICIENT if deficient else Status.OK), f"status {status}"
    if case.solution is None and case.least_norm is not None:
        expected, reach = case.least_norm
        gap = np.linalg.norm(coef - expected)
        assert gap <= 0.01 * reach + 1e-12, f"{gap:.1e} from the least norm, of at most {reach:.1e}"
    if case.solution is not None and case.rank:
        unrefined, limit = streamed or limit, limit or case.promise
        if streamed or not case.double:
            limit = max(limit, case.like_a_qr)
        if case.rank < len(coef) and (streamed or len(coef) <= len(case.X)):
            # The part that moves no prediction. Each column's noise is 1 in a clearance's units.
            limit += np.sqrt(len(coef)) / case.clearances[case.rank - 1]
        error = case.error(coef)
        message = f"error {error:.1e} over {limit:.0e}, condition {case.condition:.0e}"
        if error > limit and case.has_few_rows and (unrefined or case.promised_only_a_qr):
            limit = 10 * case.effect_of_rounding
        assert error <= limit or case.least_norm_fits_noise, message


def given(lib, case):
    return {"X": lib(case.X), "y": lib(case.y), "weights": lib(case.weights)}


def arrays(lib, case):
    check(lib, case, *member(xpfit.normal_equation(**given(lib, case), **case.options)))


def as_if_large(lib, case):
    with mock.patch.object(tuning, "COSTLY_PASS_CELLS", 0):
        arrays(lib, case)


def stacks(lib, case):
    """Beside an easy problem, so that neither may disturb the other."""
    easy = replace(case, X=np.random.default_rng(0).normal(size=case.X.shape).astype(case.X.dtype))
    easy = replace(easy, name="")
    X, y = np.stack([easy.X, case.X]), np.stack([case.y, case.y])
    fits = xpfit.normal_equation(lib(X), lib(y), weights=lib(case.weights), **case.options)
    for index, each in enumerate((easy, case)):
        check(lib, each, *member(fits, index))


def sparse(lib, case):
    X = scipy.sparse.csr_array(case.X)
    check(
        lib, case, *member(xpfit.normal_equation(X, case.y, weights=case.weights, **case.options))
    )


def chunks(lib, case):
    X = da.from_array(case.X, (len(case.X) // 3 + 1, -1))
    with dask.config.set(scheduler="synchronous"):
        fit = xpfit.normal_equation(X, case.y, weights=case.weights, **case.options)
    check(lib, case, *member(fit))


def accumulated(lib, case):
    """Batches of uneven lengths, through two accumulators."""
    halves, m = [xpfit.Accumulator(), xpfit.Accumulator()], len(case.X)
    for index, rows in enumerate(np.split(np.arange(m), [m // 4, m // 3 + 1, m - 1])):
        halves[index % 2].update(**given(lib, case.rows(rows)))
    return halves[0].merge(halves[1])


def guided_streams(lib, case):
    """Batches that are factored one by one, however short, so that each may guide the next."""
    rows = xpfit.Accumulator()
    with mock.patch("xpfit._solvers.accumulator._enough_rows", return_value=0):
        for part in np.array_split(np.arange(len(case.X)), 3):
            rows.update(**given(lib, case.rows(part)))
    check(lib, case, *member(rows.solve(**case.options)), streamed=True)


def streams(lib, case):
    rows = accumulated(lib, case)
    fit = rows.solve(**case.options)
    check(lib, case, *member(fit), streamed=True)
    if case.weights is None:
        check_summary(case, fit, xpfit.summary(fit, rows))


def summaries(lib, case):
    fit = xpfit.normal_equation(**given(lib, case), **case.options)
    check_summary(case, fit, xpfit.summary(fit, **given(lib, case)))


def check_summary(case, fit, found):
    intercept, coef, *_ = member(fit)
    if case.ridge or not found.df_resid:
        return
    assert not any("not the least-squares" in note for note in found.notes), found.notes[0]
    squares = float(host(found.sigma)) ** 2 * found.df_resid / case.w.sum()
    expected, rounding = case.squared_error(intercept, coef), case.rounding(intercept, coef)
    assert_same_square(squares, expected, rounding, "by sigma, the mean square is")
    if case.rank == len(coef) and case.condition * case.eps < 1e-4 and expected > rounding**2:
        inverse = np.linalg.inv(np.linalg.qr(case.centred[:, :-1] / case.norms, "r"))
        stderr = float(host(found.sigma)) * np.linalg.norm(inverse, axis=1) / case.norms
        np.testing.assert_allclose(host(found.stderr)[-len(coef) :], stderr, rtol=0.01)


def ridge_paths(lib, case):
    ridges = [case.ridge, 100 * case.ridge + 1e-3]
    path = xpfit.ridge_path(**given(lib, case), ridges=ridges, intercept=case.intercept)
    for index, each in enumerate((case, replace(case, ridge=ridges[1]))):
        check(lib, each, *member(path, index))


def leaving_one_out(lib, case):
    """On so few rows that exact refits are affordable."""
    case = replace(case.rows(slice(6)), X=case.X[:6, :8], ridge=case.ridge or 1e-3, name="")
    present = np.flatnonzero(case.w)
    others = [case.rows(np.arange(len(case.X)) != row) for row in present]
    if any(each.condition * case.eps > 1e-6 for each in (case, *others)):
        return
    errors = [
        case.rows([i]).squared_error(*o.solution) for i, o in zip(present, others, strict=True)
    ]
    fit = xpfit.ridge_cv(**given(lib, case), ridges=[case.ridge], intercept=case.intercept)
    check(lib, case, *member(fit))
    rounding = max(each.rounding(*each.solution) for each in (case, *others))
    expected = np.average(errors, weights=case.w[present])
    assert_same_square(host(fit.cv_error)[0], expected, rounding, "cv_error is")


def validation(lib, case):
    m = len(case.X)
    try:
        found = xpfit.cross_validate(**given(lib, case), folds=2, **case.options)
    except ValueError as error:  # rightly, if half of a column is too small for its coefficient
        halves = [abs(half).max(0) for half in np.array_split(case.X, 2)]
        if "overflows" in str(error) and any(((h > 0) & (h < 1e-30)).any() for h in halves):
            return
        raise
    for index, held in enumerate(np.array_split(np.arange(m), 2)):
        intercept, coef, *rest = member(found.fit, index)
        check(lib, case.rows(np.delete(np.arange(m), held)), intercept, coef, *rest)
        test = case.rows(held)
        expected, rounding = test.squared_error(intercept, coef), test.rounding(intercept, coef)
        if expected < float(np.finfo(case.X.dtype).max):
            assert_same_square(host(found.mse)[index], expected, rounding, "mse is")


def descent(lib, case):
    fit = xpfit.gradient_descent(**given(lib, case), **case.options, epochs=2000)
    check(lib, case, *member(fit), limit=1e-6 if case.eps < 1e-10 else 1e-3)


def a_few_epochs(lib, case):
    """Far from the optimum, the loss is still that of the iterate."""
    fit = xpfit.gradient_descent(**given(lib, case), **case.options, tol=0, epochs=5)
    check(lib, case, *member(fit)[:3], Status.NOT_CONVERGED)


ROUTES = [arrays, as_if_large, stacks, streams, summaries, ridge_paths, leaving_one_out]
ROUTES += [validation, descent, a_few_epochs]
ON_NUMPY = [sparse, chunks, guided_streams]
