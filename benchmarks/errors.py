"""The error that xpfit expects of one pass, beside the true one. It writes results/errors.json."""

import json
from pathlib import Path
from unittest import mock

import numpy as np

import xpfit
from xpfit._bench.problem import Case, generate
from xpfit._bench.reference import reference
from xpfit._data.prepare import prepare
from xpfit._data.source import Source
from xpfit._factor.ladder import factorize
from xpfit._factor.system import solve

CONDITIONS = (1, 10, 30, 100, 300, 1000)


def problems():
    for condition in CONDITIONS:
        yield "Normal", *generate(Case(200_000, 24, "float64", condition))
    X, y = generate(Case(200_000, 24, "float64", 30))
    yield "One decimal", X.round(1), y
    yield "Two values", np.where(np.median(X, axis=0) < X, 0.7, 0.1), y
    for table, n in {"wine": 13, "diabetes": 10, "breast_cancer": 30}.items():
        name = table.replace("_", " ").capitalize()
        yield f"{name}, tiled", *generate(Case(200_000, n, "float64", 1, table=table))


def measured(name, X, y):
    source = prepare(X, y, None)
    system = factorize(source, 0.0, True, accuracy=1.0, sharp=True)
    with mock.patch.object(Source, "reduce", autospec=True, side_effect=Source.reduce) as passes:
        fit = xpfit.normal_equation(X, y)
    truth, norms = np.array(reference(X, y, 0.0, 0).fit)[1:, 0], system.norms[0]
    size = max(np.linalg.norm(truth * norms), system.y_norm.item())
    first = solve(source.backend, system).coef[:, 0]
    return {
        "name": name,
        "condition": system.condition.item(),
        "likely": system.likely_error.item() / size,
        "true": np.linalg.norm((first - truth) * norms) / size,
        "passes": passes.call_count,
        "final": np.linalg.norm((fit.coef - truth) * norms) / size,
    }


if __name__ == "__main__":
    rows = [measured(*problem) for problem in problems()]
    (Path(__file__).parent / "results/errors.json").write_text(json.dumps(rows, indent=1) + "\n")
