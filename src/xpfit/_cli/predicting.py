"""``xpfit predict``: a saved model's predictions for the rows of a table."""

import re
from collections.abc import Container
from typing import Any, TextIO

import numpy as np

from xpfit._cli import stream
from xpfit._cli.cells import are_truths
from xpfit._cli.dialect import Dialect
from xpfit._cli.numbers import of_word
from xpfit._cli.table import Table
from xpfit._errors import listed
from xpfit._model.fit import Fit
from xpfit._model.recipe import Column, Recipe


def habits(dialect: Dialect, units: dict[str, str]) -> dict[str, Any]:
    """What a model keeps of how its file was read: the options whose lack would pass unnoticed."""
    return {"missing": dialect.missing, "thousands_points": "." in dialect.strip, "units": units}


def as_when_fitted(dialect: Dialect, saved: Any) -> Dialect:
    return dialect._replace(missing=dialect.missing or tuple((saved or {}).get("missing", ())))


def predict_table(fit: Fit, saved: Any, table: Table, out: TextIO, strip_unsaid: bool) -> int:
    """Write a line for each row, and return how many have no prediction for want of a cell."""
    several = fit.labels.several_targets
    if fit.coef.ndim > 1 + several:
        raise ValueError("the model holds a stack of fits; the command line takes a single one")
    recipe = Recipe.from_json(saved) if saved else _plain_recipe(fit)
    sample, columns = stream.sample(table), _located(recipe, table)
    units, gaps = (saved or {}).get("units", {}), table.dialect.gaps()
    columns = [
        c._replace(truths=are_truths(sample[c.place], gaps), unit=units.get(c.name, ""))
        for c in columns
    ]
    if strip_unsaid and saved and saved.get("thousands_points"):
        _refuse_points([cell for c in columns if c.levels is None for cell in sample[c.place]])
    for column in columns:
        _refuse_fractions(column, sample[column.place], gaps)
    batches = stream.batches(stream.Pass(table, columns).rows(), len(fit.coef))
    targets = range(1, fit.coef.shape[1] + 1) if several else None
    heading, lacking = ",".join(f"prediction{j}" for j in targets or [""]) + "\n", 0
    for values in batches:
        predicted = fit.predict(recipe.expand(values)).reshape(len(values), len(targets or [0]))
        incomplete = np.isnan(values).any(axis=1)
        predicted[incomplete], lacking = np.nan, lacking + int(incomplete.sum())
        lines = "".join(",".join(map(repr, row)) + "\n" for row in predicted.tolist())
        out.write(heading + lines.replace("nan", '""'))  # readers would skip a blank line
        heading = ""
    return lacking


def _refuse_points(cells: list[str]) -> None:
    pointed = [cell for cell in cells if "." in cell]
    if pointed and all(re.search(r"\.\d{3}(?!\d)", cell) for cell in pointed):
        raise ValueError(
            f"points grouped thousands in the model's file. If they do in {pointed[0]!r} too, "
            "pass --strip '.'; if they are decimal, --strip ''"
        )


def _refuse_fractions(column: Column, cells: list[str], gaps: Container[str]) -> None:
    """A workbook holds 60% as 0.6."""
    values = [of_word(cell.replace(",", ".")) for cell in cells if cell not in gaps]
    if column.unit == "%" and 0 < max(map(abs, values), default=0) <= 1:
        raise ValueError(
            f"column {column.name!r} was fitted in '%', but seems to hold fractions. "
            "Write it as text with that sign"
        )


def _plain_recipe(fit: Fit) -> Recipe:
    """For a fit that was saved from Python."""
    n = len(fit.coef)
    names = fit.columns or [f"column{j + 1}" for j in range(n)]
    features = tuple(Column(name, j, None) for j, name in enumerate(names))
    return Recipe(features, Column("", n, None), 1, fit.columns is not None, n)


def _located(recipe: Recipe, table: Table) -> list[Column]:
    """The model's features at their places in this table."""
    features, names, width = recipe.features, table.names, table.layout.width
    if recipe.has_header:
        if absent := [column.name for column in features if column.name not in names]:
            has = f"it has {listed(names)}" if table.layout.header else "no header was found"
            raise ValueError(
                f"the file lacks the columns {listed(absent)} that the model needs; {has}"
            )
        if twice := [column.name for column in features if names.count(column.name) > 1]:
            raise ValueError(f"several columns are named {twice[0]!r}")
        return [column._replace(place=names.index(column.name)) for column in features]
    if width == recipe.width:
        return list(features)
    if width == recipe.width - 1 and recipe.target.place < recipe.width:  # without the target
        return [c._replace(place=c.place - (c.place > recipe.target.place)) for c in features]
    raise ValueError(
        f"the model knows its columns by position, so the file must have the {recipe.width} "
        f"columns that it was fitted on, less any target, but it has {width}"
    )
