import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from command import BODY, CLEAN, DESIGN, FRAME, HEADER, X, Y, assert_the_clean_fit, written
from libraries import assert_close
from oracles import exact, problem

import xpfit
from xpfit._cli import stream


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        ("", [], "empty"),
        (HEADER, [], "no rows"),
        (CLEAN + "1,Ely,2\n" + BODY, [], "row 62 has 3 cells"),
        (CLEAN + "1,ELY,2,3\n", [], "'ELY' and 'Ely'"),
        ("oops,Ely,1,2\n" + BODY, ["--target", "4"], "'oops' in row 1"),
        (CLEAN.replace("b,y", "y,y"), [], "several columns"),
        ("name,2019,2020\na,1,2\nb,2,4\n", ["--target", "3"], "--header-row 1"),
        (CLEAN, ["--target", "z"], "no column 'z'"),
        (CLEAN, ["--target", "town"], "must hold numbers"),
        (CLEAN, ["--columns", "a,y"], "both the target and a feature"),
        (CLEAN, ["--learning-rate", "50"], "largest stable rate"),
        (CLEAN, ["--solver", "magic"], "--solver"),
        (CLEAN, ["--device", "cuda:99"], "no device"),
        (CLEAN, ["--degree", "500"], "terms"),
        (CLEAN, ["--test", "30"], "--test"),
        (CLEAN, ["--plot", "data.csv"], "overwritten"),
        (CLEAN, ["--plot", "nowhere/plot.png"], "no directory"),
        (CLEAN, ["--no-such-option"], "No such option"),
    ],
    ids=range(18),
)
def test_a_failure_is_one_line_and_leaves_the_output_alone(cli, content, options, cause):
    command = ["fit", written(content), "--target", "y", "--save", written("old", "model")]
    assert cause in cli(*command, *options, fails=True)
    assert Path("model").read_text() == "old"
    assert sorted(path.name for path in Path().iterdir()) == ["data.csv", "model"]


def test_a_model_predicts_across_formats(cli):
    table = pd.DataFrame(
        {"flag": [True, False, True, False], "g": [1.0, 1, 2, 2], "y": [1, 0, 3, 2]}
    )
    table.astype({"g": int}).to_csv("data.csv", index=False)
    table.to_parquet("data.parquet")
    cli("fit", "data.csv", "--target", "y", "--categorical", "g", "--save", "model")
    assert_close(
        [*map(float, cli("predict", "model", "data.parquet").split()[1:])], table.y, atol=1e-12
    )
    cli("fit", written("x,y\n1,2\n2,4\n"), "--target", "y", "--save", "model")
    assert cli("predict", "model", written("name,x\nSum,1\nc,\n")).split()[1:] == ["2.0", '""']
    assert cli("predict", "model", written("x\n1,5\n2,5\n"), "--decimal-comma").split()[1:] == [
        "3.0",
        "5.0",
    ]


@pytest.mark.parametrize(
    "options",
    [
        ["--backend", "torch"],
        ["--backend", "jax"],
        ["--solver", "gradient_descent"],
        ["--columns", "1,3", "--columns", "town"],
    ],
)
def test_backends_and_solvers(cli, options):
    assert_the_clean_fit(cli("fit", written(CLEAN), "--target", "-1", "--json", *options))


def test_a_held_out_share(cli):
    found = cli("fit", written(CLEAN), "--target", "y", "--test", "0.3", "--ridge", "2", "--json")
    X_train, X_test, y_train, y_test = xpfit.split(DESIGN, Y)
    level, coef = exact(X_train, y_train, ridge=2)
    assert (found["rows"], found["test"]["rows"]) == (42, 18)
    assert_close(found["test"]["rmse"], np.sqrt(np.mean((X_test @ coef + level - y_test) ** 2)))


def test_predict(cli):
    table = cli(
        "fit",
        written(CLEAN),
        "--target",
        "y",
        "--degree",
        "2",
        "--save",
        "model",
        "--plot",
        "p.svg",
    )
    assert "a*b" in table
    assert "town=Rye" in table
    design = np.column_stack([X, X[:, :1] * X, X[:, 1] ** 2, DESIGN[:, 2:]])
    level, coef = exact(design, Y)
    new = FRAME[["b", "town", "a"]][1:3].to_csv(index=False) + "1,Ely,\n"
    cli("predict", "model", written(new, "new.csv"), "--output", "out.csv")
    predicted = pd.read_csv("out.csv").prediction
    assert_close(predicted[:2], design[1:3] @ coef + level)
    assert predicted.isna().tolist() == [False, False, True]
    for text, cause in (
        ("a,town,b\n1,Ayr,2\n", "'Ayr' in row 2, a category"),
        ("a,town\n1,Ely\n", "lacks the columns 'b'"),
    ):
        assert cause in cli(
            "predict", "model", written(text, "new.csv"), "-o", "out.csv", fails=True
        )
    assert len(pd.read_csv("out.csv")) == 3


def test_predict_by_position_and_from_python(cli):
    cli("fit", written("3,1,0\n5,2,0\n8,3,1\n"), "--target", "1", "--save", "model")
    xpfit.normal_equation([[1, 0], [2, 0], [3, 1]], [3, 5, 8]).save("plain")
    for model, text in (("model", "4,1\n"), ("model", "0,4,1\n"), ("plain", "4,1\n")):
        assert cli("predict", model, written(text)).split() == ["prediction", "10.0"]


def test_a_version_1_model_still_predicts(cli):
    model = Path(__file__).parents[1] / "saved/version-1-recipe.xpfit"
    assert float(cli("predict", model, written("kind,x\nb,3\n")).split()[1]) == pytest.approx(19)


def test_a_missing_target_is_named(cli):
    assert "--target" in cli("fit", written(CLEAN), fails=True)


def test_streaming_leaves_the_standard_errors_of_a_close_fit_as_they_are(cli, monkeypatch):
    X, y = problem(20_000, 3, noise=1e-9)
    name = written(pd.DataFrame(X, columns=list("abc")).assign(y=y).to_csv(index=False))
    whole = cli("fit", name, "--target", "y", "--json")["stderr"]
    monkeypatch.setattr(stream, "_BATCH_CELLS", 20_000)
    streamed = cli("fit", name, "--target", "y", "--json")["stderr"]
    expected = 1e-9 / 20_000**0.5
    assert_close([whole["a"], streamed["a"]], [expected, expected], 0.02)
    assert_close(list(streamed.values()), list(whole.values()), 1e-4)


def test_without_the_extra_it_says_what_to_install():
    code = "import sys; sys.modules['pyarrow'] = None; import xpfit._cli; xpfit._cli.main()"
    finished = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=False
    )
    assert finished.returncode == 1
    assert 'pip install ".[cli]"' in finished.stderr


def test_bench(cli):
    solvers = "normal_equation,lstsq,textbook_epochs,gradient_descent_epochs,gram"
    sizes = ["--m", "20,300,1e12", "--n", "30", "--devices", "cpu", "--solvers", solvers]
    table = cli(
        "bench", *sizes, "--backends", "numpy,cupy", "--json", "out.json", "--plot", "out.png"
    )
    saved = json.loads(Path("out.json").read_text())
    timed = [row for row in saved["rows"] if "median" in row]
    assert len(timed) == 10
    assert all(row["error"] < 1e-9 for row in timed if row["task"] != "yardstick")
    assert saved["machine"]["versions"]["numpy"] == np.__version__
    for phrase in ("condition 30", "speed-up", "BLAS threads", "will not fit", "cupy"):
        assert phrase in table
    assert Path("out.png").read_bytes().startswith(b"\x89PNG")


def test_a_file_past_the_real_limits(cli):
    long = f"Title\n\n{HEADER}\n" + BODY * 5000
    ending = "1,Ayr,,3\nTotal,,1,2\nSource: us\n"
    found = cli("fit", written(long + ending), "--target", "y", "--json", "--plot", "p.png")
    assert found["rows"] == 300_000
    assert_the_clean_fit(found | {"rows": 60}, left_out=2)
    for ending, cause in (
        ("1,Ely,two,3\n", "'two' in row 300004"),
        ("".join(f"1,{i},2,3\n" for i in range(200)), "over 100 categories"),
    ):
        assert cause in cli("fit", written(long + ending), "--target", "y", fails=True)


def test_thousands_of_columns(cli):
    table = pd.DataFrame(np.random.default_rng(0).standard_normal((5, 7000))).add_prefix("x")
    found = cli("fit", written(table.to_csv(index=False)), "--target", "x0", "--json")
    expected = np.linalg.lstsq((table - table.mean()).iloc[:, 1:], table.x0 - table.x0.mean())[0]
    assert_close([*found["coef"].values()], expected, atol=1e-13)
