import gzip
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from libraries import assert_close
from oracles import exact, problem

import xpfit
from xpfit._cli import stream
from xpfit._cli.app import run

X, Y = (np.round(x, 4) for x in problem(n=2))
TOWNS = np.array(["Ely", "Rye", "Wem"])[np.arange(60) % 3]
FRAME = pd.DataFrame({"a": X[:, 0], "town": TOWNS, "b": X[:, 1], "y": Y})
DESIGN = np.column_stack([X, TOWNS == "Rye", TOWNS == "Wem"])
CLEAN = FRAME.to_csv(index=False)
HEADER, BODY = CLEAN.split("\n", 1)


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def call(*arguments, fails=False):
        status = run([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        assert bool(status) == fails, err
        assert not fails or len(err.splitlines()) == 1
        return (
            err
            if fails
            else json.loads(out)
            if "--json" in arguments and arguments[0] == "fit"
            else out
        )

    return call


def written(content, name="data.csv"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


def assert_the_clean_fit(found):
    level, coef = exact(DESIGN, Y)
    assert found["rows"] == 60
    assert_close([found["intercept"], *found["coef"].values()], [level, *coef], 1e-10)


@pytest.mark.parametrize(
    ("name", "first", "options"),
    [
        ("winequality-red.csv", None, []),
        ("ex1data2.txt", None, []),
        ("Advertising.csv", None, []),
        ("penguins.csv", None, []),
        ("ENB2012_data.xlsx", None, ["--drop", "X4,Y2"]),
        ("auto-mpg.data", "--delimiter space", ["--delimiter", "space", "--missing", "?"]),
        ("Consumo_cerveja.csv", "--decimal-comma", ["--decimal-comma"]),
        ("income_gbk.csv", "--encoding", ["--encoding", "gbk", "--header-row", "4"]),
    ],
)
def test_real_files(cli, reference, name, first, options):
    expected = json.loads((reference / "files/expected.json").read_bytes())[name]
    target = (
        expected["target"]
        if expected["has_header"]
        else expected["columns"].index(expected["target"]) + 1
    )
    command = ["fit", reference / "files" / name, "--target", target, "--json"]
    if first:
        assert first in cli(*command, fails=True)
    if first and len(options) > 2:
        assert options[2] in cli(*command, *options[:2], fails=True)
    found = cli(*command, *options)
    values = {"intercept": found["intercept"]} | found["coef"]
    if not expected["has_header"]:
        values = dict(zip(expected["coefficients"], values.values(), strict=True))
    assert values == pytest.approx(expected["coefficients"], rel=1e-9)
    assert found["rows"] == expected["rows_used"]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "Survey of 2026\n\n" + CLEAN,
        "Survey,,,\nmade on,2026-01-01,,\n,,,\n" + CLEAN + ",,,\nSource: us,,,\n",
        CLEAN.replace("\n", "\n\n,,,\n"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN + "Total,,1,2\n",
        CLEAN + "1,Hull,NA,2\n1,,1,2\n",
        HEADER + "\n" + BODY.replace("\n", ",\n"),
        FRAME.to_csv() + "Subtotal,1,Ely,2,3\n0,1,,2,3\n",
        FRAME.assign(customer_id=range(100, 160)).to_csv(index=False),
        BODY,
        FRAME.to_csv(),
        FRAME.to_csv().removeprefix(","),
        FRAME.to_csv(index_label="id", quoting=1),
        FRAME.assign(key=[f"k{i}" for i in range(60)], day="2026-01-02")[
            ["key", "day", *FRAME]
        ].to_csv(index=False),
    ],
    ids=range(20),
)
def test_files_as_people_save_them(cli, text):
    assert_the_clean_fit(
        cli("fit", written(text), "--target", "4" if text is BODY else "y", "--json")
    )


def with_b(form):
    return FRAME.assign(b=FRAME.b.map(form)).to_csv(index=False)


@pytest.mark.parametrize(
    ("content", "cause", "options"),
    [
        (CLEAN.encode("utf-16"), "--encoding", ["--encoding", "utf-16"]),
        (CLEAN.replace(",", ";").replace(".", ","), "decimal comma", ["--decimal-comma"]),
        (CLEAN.replace(",", "   "), "--delimiter space", ["--delimiter", "space"]),
        (CLEAN + "?,Ely,1,2\n", "--missing '?'", ["--missing", "?"]),
        (CLEAN + "1,Ely,inf,2\n", "not finite", ["--missing", "inf"]),
        (with_b("${}".format), "--strip '$'", ["--strip", "$"]),
        (with_b("{} kg".format), "--strip", ["--strip", "kg"]),
        (f"{HEADER}\nm,,kg,s\n{BODY}", "--header-row 1", ["--header-row", "1"]),
    ],
    ids=range(8),
)
def test_an_ambiguous_file_names_the_option_that_settles_it(cli, content, cause, options):
    command = ["fit", written(content), "--target", "y", "--json"]
    assert cause in cli(*command, fails=True)
    assert_the_clean_fit(cli(*command, *options))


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


def test_other_formats(cli):
    FRAME.set_index(pd.Index(FRAME.index * 3 % 61, name="key")).to_parquet("it's [1].parquet")
    FRAME.to_excel("data.xlsx", startrow=2, startcol=1)
    for name in (
        "it's [1].parquet",
        "data.xlsx",
        written(gzip.compress(CLEAN.encode()), "data.csv.gz"),
    ):
        assert_the_clean_fit(cli("fit", name, "--target", "y", "--json"))
    for name in ("broken.parquet", "broken.xlsx", "broken.csv.gz"):
        assert cli("fit", written(CLEAN, name), "--target", "y", fails=True)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("x,y\n1,2\n2,4\n-999.0,1\n3,6\n", ["--missing", "-999"]),
        ("x,y\n1e3,2e3 sec\n2e3,4e3 sec\n", ["--strip", "sec"]),
        ("x,y\n0,False\n0.5,True\n", []),
        ("n,k,x,y\n,a,1,2\n,b,2,4\n,c,3,6\n,Total (all),6,1\n", []),
        ("name,2019,2020\na,1,2\nb,2,4\nc,3,6\n", ["--header-row", "1"]),
    ],
)
def test_files_whose_slope_is_two(cli, text, options):
    assert [
        *cli("fit", written(text), "--target", "-1", "--json", *options)["coef"].values()
    ] == pytest.approx([2])


def test_a_workbooks_true_numbers_ignore_the_options(cli):
    pd.DataFrame({"x": [1.5, 2.25, "1.000,5"], "y": [3, 4.5, 2001]}).to_excel("data.xlsx")
    found = cli("fit", "data.xlsx", "--target", "y", "--decimal-comma", "--strip", ".", "--json")
    assert found["coef"] == pytest.approx({"x": 2})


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


def test_a_long_file_streams(cli, monkeypatch):
    monkeypatch.setattr(stream, "_BATCH_CELLS", 20_000)
    long = f"Title\n\n{HEADER}\n" + BODY * 1000
    found = cli(
        "fit", written(long + ",,,\n1,,2,3\n"), "--target", "y", "--json", "--plot", "p.png"
    )
    assert (found["rows"], found["rows_left_out"]) == (60_000, 1)
    assert_the_clean_fit(found | {"rows": 60})
    assert (
        "town=Ayr"
        not in cli("fit", written(long + "1,Ayr,2,3\n"), "--target", "y", "--json")["coef"]
    )
    for ending, cause in (
        (b"1,Ely,two,3\n", "'two' in row 60004"),
        (b"1,Ely,3\n", "Line: 60004"),
        (b"1,\xff,2,3\n", "--encoding"),
        ("".join(f"1,{i},2,3\n" for i in range(200)).encode(), "over 100 categories"),
    ):
        assert cause in cli("fit", written(long.encode() + ending), "--target", "y", fails=True)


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
    model = Path(__file__).parent / "data/version-1-recipe.xpfit"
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
    code = "import sys; sys.modules['duckdb'] = None; import xpfit._cli; xpfit._cli.main()"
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
    for phrase in ("wins", "will not fit", "cupy"):
        assert phrase in table
    assert Path("out.png").read_bytes().startswith(b"\x89PNG")


def test_a_wrong_answer_never_wins():
    solvers = ["normal_equation", "sklearn_ridge"]
    results = xpfit.bench(
        300,
        5,
        backends="numpy",
        devices="cpu",
        solvers=solvers,
        condition=1e7,
        progress=False,
    )
    results.rows[1]["median"] = 1e-9
    assert [row["wrong"] for row in results.rows] == [False, True]
    assert [row["solver"] for row in results.winners()] == ["normal_equation"]
    assert "WRONG" in str(results)
