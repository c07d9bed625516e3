"""The commands and their options."""

import contextlib
import functools
import json
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import xpfit
from xpfit._analysis.report import printable
from xpfit._backends import backend_named
from xpfit._cli import columns as chooser
from xpfit._cli import fitting, predicting
from xpfit._cli.dialect import Dialect
from xpfit._cli.table import opened
from xpfit._files import replacing
from xpfit._model import storage

app = typer.Typer(add_completion=False, help="Fast, exact linear regression.")


def _reading(help: str, *names: str, **more: Any) -> Any:
    return Option(*names, help=help, rich_help_panel="Reading the file", **more)


File = Annotated[Path, Argument(help="CSV or a relative (maybe .gz), Parquet, or a workbook.")]
Encoding = Annotated[str, _reading("Such as cp1252, gbk or utf-16.")]
Delimiter = Annotated[str | None, _reading("One character, tab, or space for aligned columns.")]
Quotes = Annotated[bool | None, _reading("Whether quotes enclose cells.", "--quotes/--no-quotes")]
EscapedQuotes = Annotated[bool, _reading('Read \\" as a quote within a cell.', "--escaped-quotes")]
AlignHeader = Annotated[str | None, _reading("left or right, if the names are too few or many.")]
Totals = Annotated[str | None, _reading("keep or drop those found, or list rows: 12,62-65.")]
HeaderRow = Annotated[int | None, _reading("The row with the names, from 1; 0 if there is none.")]
Sheet = Annotated[str | None, _reading("A workbook's sheet; by default the first visible one.")]
DecimalComma = Annotated[bool, _reading("Read 1,5 as 1.5.", "--decimal-comma")]
Strip = Annotated[str | None, _reading("Characters to drop from numbers, such as '$,'.")]
Missing = Annotated[list[str] | None, _reading("A word that marks a gap, such as '?'. Repeatable.")]


@app.command()
def fit(
    context: typer.Context,
    file: File,
    target: Annotated[str, Option(help="The column to predict: its name, or its position from 1.")],
    columns: Annotated[
        list[str] | None,
        Option(
            "--columns",
            "--features",
            help="The features, with commas between; by default all the rest.",
        ),
    ] = None,
    drop: Annotated[list[str] | None, Option(help="Columns to leave out.")] = None,
    categorical: Annotated[list[str] | None, Option(help="Columns to read as categories.")] = None,
    degree: Annotated[int, Option(min=1, help="Fit a polynomial in the numeric columns.")] = 1,
    intercept: bool = True,
    ridge: Annotated[float, Option(min=0, help="The penalty on the coefficients.")] = 0.0,
    solver: Annotated[
        str | None,
        Option(help="normal_equation, or gradient_descent, which a rate or epochs imply."),
    ] = None,
    learning_rate: Annotated[
        float | None, Option(help="The textbook's step, on z-scored columns.")
    ] = None,
    epochs: Annotated[int | None, Option(min=0, help="The most updates to make.")] = None,
    backend: Annotated[str | None, Option(help="numpy, torch, jax or cupy.")] = None,
    device: Annotated[str, Option(help="Such as cuda.")] = "cpu",
    test: Annotated[
        float, Option(help="The share of rows to hold out and score, such as 0.3.")
    ] = 0.0,
    seed: Annotated[int, Option(min=0, help="Picks the rows that are held out.")] = 0,
    save: Annotated[Path | None, Option(help="Write the model here.")] = None,
    plot: Annotated[Path | None, Option(help="Draw the fit here: .png, .svg or .pdf.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON instead of the table.")] = False,
    encoding: Encoding = "utf-8",
    delimiter: Delimiter = None,
    quotes: Quotes = None,
    escaped_quotes: EscapedQuotes = False,
    header_row: HeaderRow = None,
    align_header: AlignHeader = None,
    sheet: Sheet = None,
    decimal_comma: DecimalComma = False,
    strip: Strip = None,
    missing: Missing = None,
    totals: Totals = None,
) -> None:
    """Fit a file and print the summary."""
    if not 0 <= test < 1:
        raise ValueError(f"--test must be a share from 0 up to 1, not {test}")
    dialect = _dialect(context)
    solve = _solver(solver, learning_rate, epochs, ridge=ridge, intercept=intercept)
    be = backend_named(backend or ("numpy" if device == "cpu" else "torch"), device)
    _check_outputs([file], [save, plot], picture=plot)
    with contextlib.ExitStack() as outputs, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model, picture = (path and outputs.enter_context(replacing(path)) for path in (save, plot))
        with opened(file, dialect) as table:
            recipe = chooser.choose(
                table, target, columns or (), drop or (), categorical or (), degree
            )
            if as_json and intercept and "intercept" in recipe.names():
                raise ValueError(
                    "a column is named 'intercept', as the JSON names the intercept. "
                    "Rename it, or pass --drop intercept"
                )
            outcome = fitting.fit_table(table, recipe, solve, be, test, seed, plot is not None)
        if picture:
            fitting.draw(outcome, recipe, picture)
        if model:
            habits = predicting.habits(dialect, outcome.units)
            storage.write(
                model, storage.Saved(vars(outcome.summary.fit), recipe.to_json() | habits)
            )
    notes = table.notes + _worth_noting(caught)
    if as_json:
        print(json.dumps(fitting.as_json(outcome, notes), indent=2))
        return
    if outcome.test:
        notes.insert(
            0, "On {rows:,} held-out rows: R² {r2:.4g}, RMSE {rmse:.4g}.".format(**outcome.test)
        )
    print(outcome.summary, *[""] * bool(notes), *map(printable, notes), sep="\n")


def _dialect(context: typer.Context) -> Dialect:
    given = {name: x for name, x in context.params.items() if name in Dialect._fields}
    if given["align_header"] not in (None, "left", "right"):
        raise ValueError("--align-header must be left or right")
    given["missing"], given["strip"] = tuple(given["missing"] or ()), given["strip"] or ""
    if any(map(str.isdecimal, given["strip"])):
        raise ValueError("--strip must not hold a digit, which every number would lose")
    return Dialect(**given)


def _solver(
    name: str | None, rate: float | None, epochs: int | None, **shared: Any
) -> Callable[..., Any]:
    steps: Any = {
        key: x for key, x in (("learning_rate", rate), ("epochs", epochs)) if x is not None
    }
    name = (name or ("descent" if steps else "normal")).replace("-", "_")
    if name in ("gradient_descent", "descent"):
        return functools.partial(xpfit.gradient_descent, **steps, **shared)
    if name not in ("normal_equation", "normal"):
        raise ValueError(f"--solver must be normal_equation or gradient_descent, not {name!r}")
    if steps:
        raise ValueError("--learning-rate and --epochs are for --solver gradient_descent")
    return functools.partial(xpfit.normal_equation, **shared)


def _worth_noting(caught: Sequence[warnings.WarningMessage]) -> list[str]:
    """The summary names dependent columns itself."""
    notes = [f"Warning: {w.message}." for w in caught if w.category is xpfit.ConvergenceWarning]
    if any("missing from font" in str(w.message) for w in caught):
        notes.append("The plot's font lacks some characters of the names.")
    return notes


def _check_outputs(
    inputs: Sequence[Path], outputs: Sequence[Path | None], picture: Path | None = None
) -> None:
    taken = [path.resolve() for path in inputs]
    for path in filter(None, outputs):
        if path.resolve() in taken:
            raise ValueError(f"{path} is named twice, and would be overwritten")
        taken.append(path.resolve())
    if picture and picture.suffix.lower() not in (".png", ".svg", ".pdf", ".jpg", ".jpeg"):
        raise ValueError(f"--plot must end in .png, .svg, .pdf or .jpg, unlike {picture}")


@app.command()
def predict(
    context: typer.Context,
    model: Annotated[Path, Argument(help="What fit --save wrote.")],
    file: File,
    output: Annotated[
        Path | None, Option("--output", "-o", help="By default, standard output.")
    ] = None,
    encoding: Encoding = "utf-8",
    delimiter: Delimiter = None,
    quotes: Quotes = None,
    escaped_quotes: EscapedQuotes = False,
    header_row: HeaderRow = None,
    align_header: AlignHeader = None,
    sheet: Sheet = None,
    decimal_comma: DecimalComma = False,
    strip: Strip = None,
    missing: Missing = None,
) -> None:
    """Write a saved model's prediction for each row of a file, as CSV."""
    dialect = _dialect(context)._replace(fitting=False)
    _check_outputs([model, file], [output])
    fields, recipe = storage.read(model)
    with contextlib.ExitStack() as stack:
        out = sys.stdout
        if output:
            out = stack.enter_context(
                stack.enter_context(replacing(output)).open("w", encoding="utf-8")
            )
        table = stack.enter_context(opened(file, predicting.as_when_fitted(dialect, recipe)))
        gaps = predicting.predict_table(xpfit.Fit(**fields), recipe, table, out, strip is None)
    if gaps:
        table.note(f"{gaps:,} rows have missing cells, and so no prediction.")
    for note in table.notes:
        print(printable(note), file=sys.stderr)


@app.command()
def bench(
    m: Annotated[str, Option(help="Numbers of rows, with commas between.")] = "1000,100000",
    n: Annotated[str, Option(help="Numbers of columns.")] = "10,100",
    dtypes: Annotated[str, Option(help="float64, float32 or both.")] = "float64",
    backends: Annotated[str, Option(help="Of numpy, torch, jax and cupy; by default all.")] = "",
    devices: Annotated[str, Option(help="Such as cpu,cuda; by default those present.")] = "",
    solvers: Annotated[str, Option(help="Such as normal_equation,lstsq; by default all.")] = "",
    condition: Annotated[float, Option(help="Of the columns; 1 for independent ones.")] = 30.0,
    targets: Annotated[int, Option(help="The columns of y.")] = 1,
    ridge: Annotated[float, Option(help="The penalty, as scikit-learn's alpha.")] = 0.0,
    epochs: Annotated[int, Option(help="For the solvers that run a fixed number.")] = 20,
    json_file: Annotated[Path | None, Option("--json", help="Write the results here.")] = None,
    plot: Annotated[Path | None, Option(help="Draw the times and the winners here.")] = None,
) -> None:
    """Compare backends, solvers and peers on this machine."""
    _check_outputs([], [json_file, plot], picture=plot)
    lists = {"dtypes": dtypes, "backends": backends, "devices": devices, "solvers": solvers}
    names: Any = {key: text.replace(" ", "").split(",") for key, text in lists.items() if text}
    with contextlib.ExitStack() as outputs:
        data, picture = (
            path and outputs.enter_context(replacing(path)) for path in (json_file, plot)
        )
        task: Any = {"condition": condition, "targets": targets, "ridge": ridge, "epochs": epochs}
        results = xpfit.bench(_sizes(m, "--m"), _sizes(n, "--n"), **names, **task)
        print(results)
        if data:
            results.save(data)
        if picture:
            results.plot(picture)


def _sizes(text: str, option: str) -> list[int]:
    try:
        return [int(float(size)) for size in text.split(",")]
    except (ValueError, OverflowError):
        raise ValueError(f"{option} must be numbers with commas between, not {text!r}") from None


def run(arguments: Sequence[str]) -> int:
    """The exit status. A failure is reported in one line."""
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        return int(app(list(arguments) or ["--help"], "xpfit", standalone_mode=False) or 0)
    except BrokenPipeError:  # as under `head`; keep Python from complaining again as it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (KeyboardInterrupt, typer.Abort):
        return 130
    except Exception as error:
        misuse = getattr(error, "format_message", None)
        message = misuse() if misuse else str(error) or type(error).__name__
        print("xpfit:", printable(" ".join(message.splitlines())), file=sys.stderr)
        return 2 if misuse else 1
