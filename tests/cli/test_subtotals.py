import numpy as np
import pytest

from xpfit._cli.subtotals import subtotals


def sales(rng, rows):
    units = rng.lognormal(4, 1, rows)
    return np.column_stack(
        [units * rng.uniform(1, 3, rows), units, units * rng.normal(12, 2, rows)]
    )


def with_sums(parts):
    return np.vstack([row for part in parts for row in (part, part.sum(axis=0))])


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("digits", [0, 2])
def test_sums_of_figures_that_were_then_rounded(seed, digits):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(2, 12, 6)
    table, places = with_sums([sales(rng, size) for size in sizes]), np.cumsum(sizes + 1) - 1
    assert sorted(subtotals(table.round(digits)).below) == places.tolist()
    assert sorted(subtotals(table[::-1].round(digits)).above) == sorted(len(table) - 1 - places)


def test_months_within_quarters_within_years():
    months = sales(np.random.default_rng(0), 24).round(1).reshape(2, 4, 3, 3)
    table = np.vstack([x for year in months for x in (with_sums(year), year.sum(axis=(0, 1)))])
    assert sorted(subtotals(table).below) == [3, 7, 11, 15, 16, 20, 24, 28, 32, 33]


def test_a_sum_that_counts_a_withheld_row():
    table = with_sums(sales(np.random.default_rng(0), 32).round(2).reshape(4, 8, 3))
    assert sorted(subtotals(np.delete(table, 2, axis=0)).below) == [7, 16, 25, 34]


@pytest.mark.parametrize("rows", [8, 40, 3000])
def test_plain_tables_have_none(rows):
    rng = np.random.default_rng(0)
    for _ in range(3000 // rows + 3):
        counts = rng.integers(1, 30, rows)
        priced = np.column_stack([counts, 3.5 * counts])
        for table in (sales(rng, rows).round(), rng.poisson(3, (rows, 3)) * 1.0, priced):
            assert subtotals(table) == ([], [], [])


@pytest.mark.parametrize("ratio", [2, 0.5, (1 + 5**0.5) / 2])
def test_nor_has_a_progression(ratio):
    powers = np.round(1000 * ratio ** np.arange(12.0), 3)
    assert subtotals(np.column_stack([powers, 7 * powers])) == ([], [], [])


def test_nor_have_quarterly_figures_among_monthly_ones():
    table = np.zeros((120, 3))
    table[2::3] = (9000 + np.random.default_rng(0).normal(0, 3, (40, 3)).cumsum(axis=0)).round(1)
    assert subtotals(table) == ([], [], [])


def test_groups_of_one_row():
    sizes = np.array([3, 3, 3, 1, 1, 3, 1])
    rng = np.random.default_rng(0)
    found = subtotals(with_sums([sales(rng, size).round(2) for size in sizes]))
    assert sorted(found.below) == (np.cumsum(sizes + 1) - 1).tolist()


@pytest.mark.parametrize("groups", [1, 2, 5])
def test_sums_that_count_rows_with_no_figures(groups):
    table = with_sums(np.random.default_rng(0).uniform(100, 900, (groups, 9, 3)).round())
    table[4::10] = 0
    assert sorted(subtotals(table).below) == [*range(9, 10 * groups, 10)]


@pytest.mark.parametrize("seed", range(20))
def test_columns_in_proportion_are_one_piece_of_evidence(seed):
    rng = np.random.default_rng(seed)
    invoices = (rng.integers(1, 40, (100, 1)) * [1, 12.5, 2.375, 14.875]).round(2)
    doses = np.tile([10.0, 20, 30], 3)
    calibration = np.column_stack([doses, (0.0513 * doses + rng.normal(0, 3e-4, 9)).round(4)])
    assert subtotals(invoices) == subtotals(calibration) == ([], [], [])


def test_one_column_that_adds_up_beside_rates():
    rng = np.random.default_rng(0)
    table = with_sums(rng.uniform(1e3, 9e4, (4, 6, 3)).round())
    table[:, 1:] = rng.uniform(2, 9, (28, 2)).round(1)
    assert sorted(subtotals(table).below) == [6, 13, 20, 27]
