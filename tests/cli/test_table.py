"""How the command line reads files. Each test runs below and above every limit on length."""

import gzip
import json
import re
import shlex
from decimal import Decimal
from xml.etree import ElementTree

import numpy as np
import openpyxl
import pandas as pd
import pytest
from command import BODY, CLEAN, FRAME, HEADER, assert_the_clean_fit, written
from libraries import assert_close
from oracles import exact

from xpfit._cli import delimited, ledger, stream, table

LIMITS = {
    "short": [],
    "past the head": [
        (table, "_HEAD_CELLS", 1),
        (table, "_HEAD_ROWS", 30),
        (table, "_PIECE", 4000),
        (delimited, "_BLOCK", 1536),
    ],
    "in pieces": [(table, "_HEAD_CELLS", 1), (table, "_HEAD_ROWS", 30), (table, "_PIECE", 300)],
}
LIMITS["streamed"] = [
    *LIMITS["in pieces"],
    (stream, "_BATCH_CELLS", 1),
    (stream, "_BATCH_ROWS", 25),
    (ledger, "_HEAD", 40),
]
LINES = CLEAN.splitlines(keepends=True)


@pytest.fixture(autouse=True, params=LIMITS)
def _limits(request, monkeypatch):
    for module, name, value in LIMITS[request.param]:
        monkeypatch.setattr(module, name, value)


@pytest.fixture
def fit(cli):
    def call(content, *options, name="data.csv", fails=False):
        name = name if content is None else written(content, name)
        return cli("fit", name, "--target", "y", "--json", *options, fails=fails)

    return call


def cases(names, table):
    return pytest.mark.parametrize(names, table.values(), ids=table)


def inserted(line, row=50):
    """The clean file, with this as the given row."""
    return "".join([*LINES[: row - 1], line + "\n", *LINES[row - 1 :]])


def with_b(form, **options):
    return FRAME.assign(b=FRAME.b.map(form)).to_csv(index=False, **options)


def with_note(notes, **options):
    return FRAME.assign(note=np.resize(notes, 60)).to_csv(index=False, **options)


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


@cases(
    "text",
    {
        "clean": CLEAN,
        "a byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "mixed line ends": CLEAN.replace("5\n", "5\r\n").replace("7\n", "7\r"),
        "no last line end": CLEAN.rstrip(),
        "a last line of spaces": CLEAN + "   ",
        "semicolons": CLEAN.replace(",", ";"),
        "tabs": CLEAN.replace(",", "\t"),
        "bars": CLEAN.replace(",", "|"),
        "padding": CLEAN.replace(",", " , "),
        "padded quotes": FRAME.to_csv(index=False, quoting=1).replace(",", " , "),
        "a comma and a tab": CLEAN.replace(",", ",\t"),
        "a quote in the title": '"Big" survey\n' + CLEAN,
        "a comma in a footnote": CLEAN + "Note: rounded, provisional\n",
        "a delimiter after most": HEADER + "\n" + BODY.replace("\n", ",\n").replace("5,\n", "5\n"),
        "nicknames": with_note([f"Doe, {i}" for i in range(60)]).replace('"Doe, 9"', '"Bud" Doe'),
        "sep=": "sep=;\n" + CLEAN.replace(",", ";"),
        "a title": "Survey of 2026\n\n" + CLEAN,
        "comments": '# Made by "us", in 2026\n#\n' + CLEAN,
        "a sheet": "Survey,,,\nmade on,2026-01-01,,\n,,,\n" + CLEAN + ",,,\nSource: us,,,\n",
        "footnotes": CLEAN + "\n" + "* as measured\n" * 25,
        "empty rows": CLEAN.replace("\n", "\n\n,,,\n"),
        "empty columns": CLEAN.replace("\n", ",,\n"),
        "a delimiter after each row": HEADER + "\n" + BODY.replace("\n", ",\n"),
        "a delimiter after some": CLEAN.replace("5\n", "5,\n"),
        "ids": FRAME.assign(customer_id=range(100, 160)).to_csv(index=False),
        "pandas' index": FRAME.to_csv(),
        "R's row names": FRAME.set_axis(range(1, 61)).to_csv(index_label=False),
        "all quoted": FRAME.to_csv(index_label="id", quoting=1),
        "keys and dates": FRAME.assign(key=[f"k{i}" for i in range(60)], day="2026-01-02")[
            ["key", "day", *FRAME]
        ].to_csv(index=False),
        "cells of several lines": with_note([f'{i} High St,\n"Ely", Cambs' for i in range(60)]),
        "inches": with_note([f"pipe {i}in" for i in range(60)]).replace("in\n", '"\n'),
        "joined files": inserted(HEADER),
        "joined files with marks": "\ufeff" + inserted('\ufeff"a","town","b","y"'),
        "joined files with a year for a name": inserted(HEADER).replace(",b,", ",2020,"),
        "a footnote with a figure": CLEAN + "Source: ONS, 2024\nMade on Jan 4, 2027\n",
        "a drawn table": inserted("----+---+--", 2).replace(",", " | ") + "(60 rows)\n",
        "notes below names": FRAME[["town", "a", "b", "y"]].to_csv(index=False)
        + ",,,\nNotes,,,\nCrown copyright,,,\n",
        "a name like a total": with_note([*map("n{}".format, range(58)), "Total SE", "Max"][::-1]),
        "a long line": with_note(["x" * 140_000, *(f"n{i}" for i in range(59))]),
    },
)
def test_files_as_people_save_them(fit, text):
    assert_the_clean_fit(fit(text))


def test_a_file_without_a_header(cli):
    assert_the_clean_fit(cli("fit", written(BODY), "--target", "4", "--json"))


@cases(
    ("text", "left_out", "reason"),
    {
        "a total": (CLEAN + "Total,,1,2\n", 1, "totals"),
        "two, and a note": (CLEAN + "1,Sum,1,2\n\n1,Average,1,2\nSource: us\n", 2, "totals"),
        "far above the end": (CLEAN + "1,Total,1,2\n" + ",,,\n" * 300, 1, "totals"),
        "pandas' margin": (CLEAN + "1,All,1,2\n", 1, "totals"),
        "times without readings": (
            FRAME.assign(at="2026-01-02 10:00")[["at", *FRAME]].to_csv(index=False)
            + "2026-01-03 11:00,,,,\n" * 20,
            20,
            "missing",
        ),
        "a name alone": (
            FRAME[["town", "a", "b", "y"]].to_csv(index=False) + "Ely,,,\n",
            1,
            "miss",
        ),
        "a database's null": (CLEAN + "1,\\N,1,2\n1,Ely,\\N,2\n", 2, "1 in 'town', 1 in 'b'"),
        "categories that begin late": (HEADER + "\n" + "1,,1,2\n" * 40 + BODY, 40, "in 'town'"),
        "gaps": (CLEAN + "1,Hull,NA,2\n1,,1,2\n", 2, "1 in 'town', 1 in 'b'"),
    },
)
def test_every_row_is_accounted_for(fit, text, left_out, reason):
    found = fit(text)
    assert_the_clean_fit(found, left_out)
    assert reason in " ".join(found["notes"])


@pytest.mark.parametrize("words", ["Poor Good Average", "sum max mean", "Total Partial", "Average"])
def test_words_that_other_rows_share_are_no_totals(fit, words):
    assert_the_clean_fit(fit(with_note(words.split()), "--drop", "note"))


def accounting(x):
    return " $-   " if x == 0 else f" ${x:,.2f} " if x > 0 else f"$({-x:,.2f})"


AMOUNTS = np.resize([1618.5, -4533.75, 0, 20, -20, 1234567.25], 60)


def amounts(form, sep=","):
    return pd.DataFrame({"x": [*map(form, AMOUNTS)], "y": 2 * AMOUNTS}).to_csv(index=False, sep=sep)


def european(text):
    return text.translate(str.maketrans(",.", ".,"))


def following_the_advice(fit, content, choices, *options):
    """Pass what each message says, as a user would. ``choices`` picks among its offers."""
    options = [*options]
    for choice in choices:
        message = fit(content, *options, fails=True)
        option = r"--[a-z-]+(?: (?:'[^']*'|\d+|left|right|keep|drop(?= )|space))?"
        offers = re.findall(rf"{option}(?: {option})?", message)
        options += shlex.split(offers[choice])
    return fit(content, *options)


SUMMED = "{0[a]:.4f},{1},{0[b]:.4f},{0[y]:.4f}"


def with_footer(rows=FRAME, **statistics):
    lines = (SUMMED.format(rows[[*"aby"]].agg(x), label) for label, x in statistics.items())
    return (CLEAN if rows is FRAME else "") + "".join(line + "\n" for line in lines)


def by_groups(label, last, statistic="sum"):
    groups = (
        "".join(LINES[i + 1 : i + 16])
        + with_footer(FRAME[i : i + 15], **{label.format(f"G{i}"): statistic})
        for i in range(0, 60, 15)
    )
    return HEADER + "\n" + "".join(groups) + with_footer(FRAME[:], **{last: statistic})


def in_runs(lengths, top=False):
    """With an unlabelled sum for each run of rows."""
    text, start = HEADER + "\n", 0
    for stop in np.cumsum(lengths):
        rows, total = LINES[start + 1 : stop + 1], with_footer(FRAME[start:stop], **{"": "sum"})
        text, start = text + "".join([total, *rows] if top else [*rows, total]), stop
    return text


@cases(
    ("content", "choices", "left_out"),
    {
        "decimal commas": (CLEAN.replace(",", ";").replace(".", ","), [0], 0),
        "aligned": (CLEAN.replace(",", "   "), [0], 0),
        "a mark for a gap": (inserted("?,Ely,1,2"), [0], 1),
        "two marks": (inserted("?,Ely,1,2") + "1,Ely,-,2\n", [0, 0], 2),
        "an infinity": (inserted("1,Ely,inf,2"), [0], 1),
        "dollars": (with_b("${}".format), [0], 0),
        "an abbreviated unit": (with_b("{} oz.".format), [0], 0),
        "a unit of two words": (with_b("{} sq ft".format), [0], 0),
        "a unit": (with_b("{} kg".format), [0], 0),
        "percent": (with_b("{} %".format), [0], 0),
        "two headers": (f"{HEADER}\nm,,kg,s\n{BODY}", [0], 0),
        "a name too few": (HEADER + "\n" + BODY.replace("\n", ",7\n"), [0], 0),
        "no name for a count from 0": (FRAME.to_csv(index_label=False), [1], 0),
        "escaped quotes": (
            with_note([f'"{i}", C:\\' for i in range(60)], doublequote=False, escapechar="\\"),
            [0],
            0,
        ),
        "a gap's word in the first row": (
            inserted("none,Ely,none,none", 2) + "1,Ely,none,2\n",
            [0],
            2,
        ),
        "a first name too many": (f"#,{CLEAN}", [1], 0),
        "a total at the top": (inserted("1,Total,2,3", 2), [0], 1),
        "gaps alone in the first row": (inserted("?,?,?,?", 2), [0], 1),
        "a mean of the rows above": (
            inserted(SUMMED.format(FRAME[:48].mean(numeric_only=True), "Mean")),
            [0],
            1,
        ),
        "totals above their rows": (
            HEADER
            + "\n"
            + "".join(
                SUMMED.format(FRAME[i : i + 30].sum(), "Total")
                + "\n"
                + "".join(LINES[i + 1 : i + 31])
                for i in (0, 30)
            ),
            [0],
            2,
        ),
        "a group's total": (inserted(SUMMED.format(FRAME[:48].sum(), "East Total")), [0], 1),
        "all regions first": (inserted(SUMMED.format(FRAME.sum(), "All regions"), 2), [0], 1),
        "a mean and its deviation": (CLEAN + "1,Mean,2,3\n1,SD,2,3\n", [0], 2),
        "a lab's footer": (CLEAN + "\n1,Mean,2,3\n1,S.D.,2,3\n1,N,2,3\n1,CV%,2,3\n", [0], 4),
        "statistics without a mean": (CLEAN + "1,Min,2,3\n1,Max,2,3\n1,N,2,3\n", [0], 3),
        "statistics above a mean": (CLEAN + "1,SD,2,3\n1,SE,2,3\n1,Mean (all),2,3\n", [0], 3),
        "a share below a total": (CLEAN + "1,Total,2,3\n1,Percent,2,3\n", [0], 2),
        "unknown words below a mean": (CLEAN + "1,Mean,2,3\n1,SD,2,3\n1,Skew,2,3\n", [0], 3),
        "a total by another name": (CLEAN + SUMMED.format(FRAME.sum(), "County"), [0], 1),
        "each group's mean, error and count": (
            HEADER
            + "\n"
            + "".join(
                "".join(LINES[i : i + 3]) + "1,Mean,2,3\n1,SE,2,3\n3,n,3,3\n"
                for i in range(1, 61, 3)
            ),
            [0],
            60,
        ),
        "a count above a mean": (CLEAN + "60,N,60,60\n1,Mean,2,3\n", [0], 2),
        "abbreviations": (CLEAN + "1,Min.,2,3\n1,Range,2,3\n1,Avg,2,3\n", [0], 3),
        "a mean in the order of rank": (
            inserted(SUMMED.format(FRAME[:56].mean(numeric_only=True), "Average"), 58),
            [2],
            1,
        ),
        "a spreadsheet's subtotals": (by_groups("{} Total", "Grand Total"), [0], 5),
        "subtotals in another language": (by_groups("{} Ergebnis", "Gesamtergebnis"), [0], 5),
        "subtotals with no label": (by_groups("", "Total"), [0], 5),
        "a pivot table's subtotals, above their rows": (in_runs([20, 20, 20], top=True), [0], 3),
        "subtotals of one row and of two": (in_runs([2, 1, 17, 20, 20]), [0], 5),
        "subtotals of pairs": (in_runs([2] * 30, top=True), [0], 30),
        "the world among its countries": (inserted(SUMMED.format(FRAME.sum(), "World")), [0], 1),
        "a mean, and then a sum": (with_footer(Mittel="mean", Summe="sum"), [0], 2),
        "a mean alone": (with_footer(Moyenne="mean"), [0], 1),
        "years below the names": (inserted("2023,,2023,2024", 2), [0], 0),
        "a row of years with a label": (inserted("2023,Year,2023,2024", 2), [0], 0),
        "years and thousands": (inserted("2023,,2023,'000", 2), [0], 0),
        "thousands below the names": (inserted("'000,,$000,$000", 2), [0], 0),
        "thousands as a figure": (inserted(",,1000,1000", 2), [0], 0),
        "numbers below the names": (inserted("(1),,(2),(3)", 2), [0], 0),
        "the median of each group": (by_groups("Median", "Median", "median"), [0], 5),
        "a spreadsheet's maxima": (by_groups("{} Max", "Grand Max", "max"), [0], 5),
        "a spreadsheet's averages": (by_groups("{} Average", "Grand Average", "mean"), [0], 5),
        "the world first": (inserted(SUMMED.format(FRAME.sum(), "World"), 2), [0], 1),
        "a sum and a mean in German": (with_footer(Summe="sum", Mittel="mean"), [0], 2),
        "M and its deviation": (with_footer(M="mean", s="std"), [0], 2),
        "quartiles": (with_footer(Min="min", Q1="min", Median="median", Max="max"), [0], 4),
        "a deviation alone": (with_footer(StDev="std"), [0], 1),
        "rates beside a sum": (CLEAN + f"1,Total UK,2,{FRAME.y.sum():.4f}\n", [0], 1),
        "R's write.table": (
            FRAME.set_axis([*map(str, range(1, 61))]).to_csv(sep=" ", quoting=2, index_label=False),
            [0],
            0,
        ),
        "escaped inches": (
            with_note([f'{i}" pie, large' for i in range(60)], doublequote=False, escapechar="\\"),
            [0],
            0,
        ),
        "statistics above a total": (CLEAN + "1,Max,2,3\n1,Total,2,3\n", [0], 2),
        "a first row that is not determined": (inserted("ND,Ely,ND,ND", 2), [0], 1),
        "numbered columns": (inserted("(1),(2),(3),(4)", 2), [0], 0),
        "a logger's four headers": (
            f"TOA5,s1,CR,v2\n{HEADER}\nm,t,kg,s\nAvg,,Avg,Smp\n{BODY}",
            [0],
            0,
        ),
        "a figure in the preamble": ("2024,Year,,\n" + CLEAN, [0], 0),
        "a subtotal": (inserted("1,Subtotal,2,3"), [0], 1),
        "a total of the rows above": (inserted(SUMMED.format(FRAME[:48].sum(), "Total")), [0], 1),
        "a stray quote": (
            with_note(range(60)).replace(",45\n", ',"45\n').replace("note", ""),
            [0],
            0,
        ),
        "two stray quotes": (
            FRAME.set_axis([f"k{i}" for i in range(60)])
            .to_csv(sep="\t")
            .replace("k5\t", '"k5\t')
            .replace("k55\t", 'k55"\t'),
            [0],
            0,
        ),
    },
)
def test_the_advice_leads_to_the_fit(fit, content, choices, left_out):
    assert_the_clean_fit(following_the_advice(fit, content, choices), left_out)


@cases(
    ("content", "choices"),
    {
        "accounting": (amounts(accounting), [0]),
        "thousands": (amounts("{:,.2f}".format), [0]),
        "an en dash": (amounts(lambda x: f"${x}".replace("-", "–")), [0]),
        "brackets": (amounts(lambda x: f"({-x})" if x < 0 else x), [0]),
        "a sign at the end": (amounts(lambda x: f"{-x}-" if x < 0 else x), [0]),
        "a sign before the currency": (amounts(lambda x: f"{'−' * int(x < 0)}£{abs(x):,}"), [0]),
        "euros": (european(amounts("{:,.2f} €".format, ";")), [0]),
        "rupees": (amounts("Rs. {:,.2f}".format), [0]),
        "whole rupees": (amounts(lambda x: f"Rs.{x:.0f}" if x == 20 else f"Rs {x}"), [0]),
        "spaces": (european(amounts("{:,.2f}".format, ";").replace(",", "\u202f")), [0]),
        "apostrophes": (amounts(lambda x: f"{x:,}".replace(",", "’")), [0]),
        "whole francs": (amounts(lambda x: f"CHF {x:,.2f}".replace(".00", ".-")), [0]),
        "a dash for zero": (amounts(lambda x: x or "-"), [1]),
    },
)
def test_the_advice_keeps_every_amount_and_its_sign(fit, content, choices):
    found = following_the_advice(fit, content, choices)
    assert (found["rows"], found["r2"]) == (60, pytest.approx(1, abs=1e-14))
    assert_close([found["intercept"], found["coef"]["x"]], [0, 2], atol=1e-8)


@pytest.mark.parametrize(("form", "strip"), [(accounting, "$(),-"), ("'{}'".format, "'")])
def test_stripping_keeps_the_amounts(fit, form, strip):
    found = fit(amounts(form), "--strip", strip)
    assert_close([found["intercept"], found["coef"]["x"]], [0, 2], atol=1e-8)


def test_another_encoding(fit):
    assert "--encoding cp1252, gbk or utf-16" in fit(CLEAN.encode("utf-16"), fails=True)
    assert_the_clean_fit(fit(None, "--encoding", "utf-16"))


def test_categories_named_na(fit):
    notes = pd.DataFrame({"pool": ["NA", "Ex"] * 30, "fence": ["Gd", "NA"] * 30})
    text = pd.concat([FRAME, notes], axis=1).to_csv(index=False)
    assert re.search("--missing ''.*--drop", fit(text, fails=True))
    assert fit(text, "--missing", "")["rows"] == 60
    assert_the_clean_fit(fit(text, "--drop", "pool,fence"))


def test_the_world_banks_export(cli):
    rows = "".join(f'"Land {i}","L{i}","","{i}","{2 * i}",\n' for i in range(1, 61))
    preamble = '\ufeff"Data Source","Indicators",\n\n"Last Updated Date","2026-07-01",\n\n'
    name = written(preamble + '"Country Name","Country Code","2018","2019","2020",\n' + rows)
    assert "--header-row 5" in cli("fit", name, "--target", "2020", fails=True)
    found = cli("fit", name, "--target", "2020", "--header-row", "5", "--json")
    assert (found["rows"], found["coef"]) == (60, {"2019": pytest.approx(2)})


def repeating(first):
    return "year,x,y\n" + "".join(f"{first(i)},{i % 7},{2 * (i % 7)},9\n" for i in range(60))


@cases(
    ("content", "options", "cause"),
    {
        "empty": ("", [], "empty"),
        "empty, with decimal commas": ("", ["--decimal-comma"], "empty"),
        "a header alone": (HEADER, [], "no rows"),
        "a short row": (inserted("1,Ely,2"), [], "row 50 has 3 cells"),
        "a long row": (inserted("1,Ely,2,3,4"), [], "row 50 has 5 cells"),
        "a comma in the last name": (CLEAN + "Bank of New York, Inc,1,2,3\n", [], "has 5 cells"),
        "cut short": (CLEAN + "1.5,Ely", [], "row 62 has 2 cells"),
        "a word": (inserted("1,Ely,two,3"), [], "'two' in row 50"),
        "an underscore": (inserted("1,Ely,1_5,3"), [], "'1_5' in row 50"),
        "a word that Arrow reads": (inserted("1,Ely,NAN,3"), [], "'NAN' in row 50"),
        "hexadecimal": (inserted("1,Ely,0x10,3"), [], "'0x10' in row 50"),
        "too large": (inserted("1,Ely,1e999,3"), [], "not finite"),
        "full-width digits": (inserted("1,Ely,１２,3"), [], "other digits than 0 to 9"),
        "many spaces": (inserted(f"1,Ely,1{' ' * 60_000}x,3"), [], "60,002 characters"),
        "a unit in some cells": (inserted("1,Ely,1.8k,3"), [], "other cells have no 'k'"),
        "a total with no label": ("x,y\n1,3\n2,5\n3,7\n4,9\n5,11\n15,35\n", [], "in row 7."),
        "wavelengths for names": ("400,410,420,430,440\n1,2,4,3,5\n", [], "--header-row 1"),
        "two wavelengths above fractions": (
            re.sub("a,town,b,y", "400,k,450,500", CLEAN),
            [],
            "row 1 may",
        ),
        "doses far from their counts": (
            "k,10,20\n" + "a,900,950\nb,930,990\n" * 30,
            [],
            "row 1 may",
        ),
        "two currencies to strip": (
            with_b("${}".format) + "1,Ely,€2,3\n",
            ["--strip", "$€"],
            "mixes",
        ),
        "steps that a short header names": (
            repeating(lambda i: i + 1).replace("year", "step"),
            [],
            "--align-header left",
        ),
        "feet and inches": (with_b(lambda b: "6'4"), ["--strip", "'"], "feet and inches"),
        "joined files in two orders": (inserted("b,town,a,y"), [], "row 50 is a header unlike"),
        "a slip of the pen": (CLEAN, ["--totals", "dorp"], "keep, drop, or rows"),
        "a row that the file lacks": (CLEAN, ["--totals", "99"], "row 99"),
        "feet, a space and inches": (with_b(lambda b: "5' 0"), ["--strip", "' "], "feet and"),
        "francs or a sign": ("x,y\n2.-,1\n-.50,2\n", ["--strip", "-"], "both 2.- and -.50"),
        "a digit to strip": (CLEAN, ["--strip", "m2"], "digit"),
        "a point after zero": ("x,y\n1.000,1\n0.125,2\n", ["--strip", "."], "decimal point"),
        "two units to strip": (
            with_b("{} kg".format) + "1,Ely,2 g,3\n",
            ["--strip", "kg"],
            "mixes 'g' with 'kg'",
        ),
        "a last column that fills late": (
            repeating(lambda i: i + 5).replace(",9\n", ",\n", 55),
            [],
            "--align-header",
        ),
        "two units": (with_b(lambda b: f"{b} {'kg' if b > 2 else 'lb'}"), [], "one unit"),
        "a decimal comma to strip": (inserted('1,Ely,"1,5",3'), ["--strip", ","], "decimal comma"),
        "both marks": (inserted('1,Ely,"1,5",3'), ["--decimal-comma"], "both points and commas"),
        "an open quote": (inserted('1,"Ely,2,3'), [], "row 50 has a quote"),
        "a quote within a number": (inserted('1,Ely,"1"5,3'), [], "row 50 has a quote"),
        "a bad byte": (CLEAN.encode() + b"1,\xff,2,3\n", [], "--encoding"),
        "near twins": (CLEAN + "1,ELY,2,3\n", [], "'ELY' and 'Ely'"),
        "years that repeat": (repeating(lambda i: 1958 + i // 12), [], "header ('year', 'x', 'y')"),
        "years that do not": (repeating(lambda i: 1958 + i), [], "--align-header left"),
        "names that repeat late": (repeating(lambda i: f"k{i % 55}"), [], "--align-header left"),
        "a column named intercept": (CLEAN.replace("a,", "intercept,"), [], "--drop intercept"),
    },
)
def test_what_is_refused(fit, content, options, cause):
    assert cause in fit(content, *options, fails=True)


def test_a_damaged_gzip(fit):
    whole = gzip.compress(CLEAN.encode(), compresslevel=0)
    altered = whole.replace(LINES[40].encode(), LINES[40].replace(".", "0", 1).encode())
    for damaged in (altered, whole.replace(b"Rye,", b"Rye;"), whole[:-9], whole[:-300]):
        assert "cannot read" in fit(damaged, name="data.csv.gz", fails=True)


def test_a_name_that_looks_like_a_pattern(fit):
    assert_the_clean_fit(fit(CLEAN, name="a\\[1].csv"))


def test_a_control_character_in_a_picture(fit):
    fit("x\x01,y\n1,2\n2,4\n3,7\n", "--plot", "p.svg")
    assert ElementTree.parse("p.svg").getroot().tag.endswith("svg")


def test_parquet_keeps_its_names_and_types(fit):
    frame = FRAME.assign(Y=FRAME.a, a=[Decimal(str(a)) for a in FRAME.a], tags=[[1]] * 60)
    frame[["Y", *FRAME, "tags"]].astype({"town": "category"}).to_parquet("data.parquet")
    assert_the_clean_fit(fit(None, "--drop", "Y,tags", name="data.parquet"))


def test_a_hidden_sheet_is_passed_over(fit):
    with pd.ExcelWriter("data.xlsx") as book:
        FRAME.assign(y=FRAME.a).to_excel(book, sheet_name="old", index=False)
        FRAME.to_excel(book, sheet_name="new", index=False)
    book = openpyxl.load_workbook("data.xlsx")
    book["old"].sheet_state = "hidden"
    book.save("data.xlsx")
    assert_the_clean_fit(fit(None, name="data.xlsx"))
    assert fit(None, "--sheet", "old", name="data.xlsx")["coef"]["a"] == pytest.approx(1)


def test_a_column_that_begins_with_gaps(fit):
    assert_the_clean_fit(fit(HEADER + "\n" + "1,Ely,,2\n" * 40 + BODY), 40)


def test_predictions_keep_the_order_of_the_rows(cli, fit):
    fit("x,y\n1,2\n2,4\n", "--save", "model")
    rows = "".join(f"Total,{i}{',' * (i % 3 == 0)}\n" for i in range(200))
    predicted = cli("predict", "model", written("name,x\n" + rows)).split()[1:]
    assert_close([*map(float, predicted)], 2.0 * np.arange(200), atol=1e-12)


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
        ("k;l;y\nE;A;1,5\nF;A;3,5\nE;A;1,5\nF;A;3,5\n", ["--decimal-comma"]),
        ("d;x;y\n01.02.2024;1.000;2.000\n03.02.2024;3.000;6.000\n", ["--strip", "."]),
        ("k,y\nC1,1°C\nC9,3°C\nC1,1°C\n", ["--strip", "°C"]),
        ("x,y\n0,False\n0.5,True\n", []),
        ("x,y\n0,False\n0.5,True\n1,?\n", ["--missing", "?"]),
        ("x,y\n0.5,1 inch\n1,2 inches\n", ["--strip", "inches"]),
        ("x,y\n1,2 kg\n2,4 Kg\n3,6 KGS\n", ["--strip", "kgKGS"]),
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


def test_a_code_for_a_gap_in_float32(fit):
    pd.DataFrame({"x": [1, 2, -999.9], "y": [2, 4, 1]}, dtype="float32").to_parquet("data.parquet")
    assert fit(None, "--missing", "-999.9", name="data.parquet")["coef"] == {"x": pytest.approx(2)}


def test_stripping_points_spares_a_workbooks_true_numbers(fit):
    pd.DataFrame({"x": ["1.000", "2.000"], "y": [0.125, -0.625]}).to_excel("data.xlsx", index=False)
    assert fit(None, "--strip", ".", name="data.xlsx")["coef"] == {"x": pytest.approx(-0.00075)}


def test_incomplete_rows_without_a_header_keep_their_predictions(cli):
    cli("fit", written("a,1,3\nb,2,5\na,3,7\nb,5,11\n"), "--target", "3", "--save", "model")
    for text, gaps in (("a,\nb,2\na,3\n", [1, 0, 0]), ("a,1\nb,\na,\nb,\n", [0, 1, 1, 1])):
        assert [x == '""' for x in cli("predict", "model", written(text)).split()[1:]] == gaps


def test_a_model_remembers_how_its_file_was_read(cli, fit):
    fit("x,y\n1.000,2.000\n2.000,4.000\n-9,1\n", "--strip", ".", "--missing", "-9", "--save", "m")
    assert "--strip '.'" in cli("predict", "m", "data.csv", fails=True)
    assert cli("predict", "m", "data.csv", "--strip", ".").split()[1:] == ["2000.0", "4000.0", '""']
    assert cli("predict", "m", "data.csv", "--strip", "").split()[1:] == ["2.0", "4.0", '""']


def test_advice_on_one_column_spares_the_multipliers_of_another(fit):
    text = "fee,x,y\n$1,900,900\n$2,1.2K,1200\n$3,3M,3000000\n$1,400,400\n$2,100,100\n"
    assert fit(text, fails=True).endswith("--strip '$'\n")
    assert "one unit" in fit(text, "--strip", "$", fails=True)


def test_dropping_totals_spares_a_name_like_a_statistic(fit):
    text = inserted("1,Subtotal,2,3").replace("Rye", "SD") + "1,Ely,,3\n1,Max,2,3\n"
    assert_the_clean_fit(fit(text, "--totals", "drop"), 3)


@pytest.mark.parametrize("row", range(20, 32))  # a piece ends within some of these
def test_dropping_totals_takes_the_statistics_beside_a_mean(fit, row):
    text = inserted("1,Min,2,3\n1,Mean,2,3\n1,SD,2,3", row)
    assert_the_clean_fit(fit(text, "--totals", "drop"), 3)


def test_dropping_totals_spares_a_last_group_named_like_a_statistic(fit):
    text = FRAME.replace("Rye", "SD").sort_values("town", key=lambda town: town == "SD")
    assert_the_clean_fit(fit(text.to_csv(index=False) + "1,Total,2,3\n", "--totals", "drop"), 1)


def test_a_count_is_told_from_an_n_that_means_no(fit):
    rows = FRAME.assign(id=range(60), smoker=["Y", "N", "N"] * 20)[["id", "smoker", *FRAME]]
    text = rows.to_csv(index=False) + "N,,6,,6,6\nMean,,1,,2,3\nSD,,1,,2,3\n"
    assert_the_clean_fit(following_the_advice(fit, text, [0], "--drop", "smoker"), 3)
    assert_the_clean_fit(fit(text, "--totals", "62-64", "--drop", "smoker"), 3)


def test_dropping_totals_spares_a_rating_in_another_column(fit):
    lines = with_note(["Poor", "Avg", "Good"]).splitlines(keepends=True)
    text = "".join([*lines[:40], "1,Subtotal,2,3,\n", *lines[40:]])
    assert_the_clean_fit(following_the_advice(fit, text, [0], "--drop", "note"), 1)


def test_initial_values_that_are_whole_are_data(cli):
    text = "".join(f"{t / 8:g},{100 + t / 4:g}\n" for t in range(60) if t == 0 or t % 4)
    found = cli("fit", written(text), "--target", "2", "--json")
    assert (found["rows"], *found["coef"].values()) == (46, pytest.approx(2))


@pytest.mark.parametrize("header", ["0,1", "2021,2022"])
def test_a_header_of_figures_is_no_row_when_it_recurs(cli, header):
    half = header + "\n" + "".join(f"{x},{2 * x + 5}\n" for x in range(10, 40))
    found = cli("fit", written(half * 2), "--target", "-1", "--header-row", "1", "--json")
    assert (found["rows"], *found["coef"].values()) == (60, pytest.approx(2))


def test_a_row_of_counts_may_read_as_the_header_does(cli):
    text = "0,1\n" + "0,1\n1,3\n0,2\n1,1\n" * 15
    assert cli("fit", written(text), "--target", "-1", "--header-row", "1", "--json")["rows"] == 60


@pytest.mark.parametrize(("fitted", "other"), [("kg", "g"), ("$", "€")])
def test_a_model_refuses_another_unit(cli, fit, fitted, other):
    fit(f"x,y\n1{fitted},2\n2{fitted},4\n", "--strip", fitted, "--save", "m")
    assert cli("predict", "m", written("x\n3\n")).split()[1:] == ["6.0"]
    refusal = cli("predict", "m", written(f"x\n3{other}\n"), "--strip", other, fails=True)
    assert f"fitted in {fitted!r}" in refusal


def test_a_model_in_percent_refuses_fractions(cli, fit):
    fit("x,y\n10%,2\n20%,4\n", "--strip", "%", "--save", "m")
    assert "fractions" in cli("predict", "m", written("x\n0.3\n"), fails=True)


@pytest.mark.parametrize(
    "names",
    [
        "SA SD SE SG TH",
        "SK SI SE",
        "Total_Corn_Flakes Total_Raisin_Bran Trix",
        "Max Min Nora",
        "All_About_Eve All_That_Jazz",
    ],
)
@pytest.mark.parametrize("closing", ["", "1,,2,3,Total\n"], ids=["alone", "above a total"])
def test_names_that_end_a_table_are_data(fit, names, closing):
    names = [*map("n{}".format, range(60)), *(x.replace("_", " ") for x in names.split())][-60:]
    assert_the_clean_fit(fit(with_note(names) + closing), bool(closing))


@pytest.mark.parametrize(
    "x",
    [range(-1500, 1600), range(100, 900, 100), 2 ** np.arange(40), 0.5 ** np.arange(12)],
    ids=["through zero", "doses", "doubling", "halving"],
)
def test_a_series_is_no_sum(fit, x):
    assert fit("x,y\n" + "".join(f"{i},{2 * i}\n" for i in x))["rows"] == len(x)


def test_rows_that_omit_an_empty_last_cell(fit):
    text = f"{HEADER},note\n" + BODY.replace("\n", ",ok\n", 1)
    assert "--align-header left" in fit(text, fails=True)
    assert_the_clean_fit(fit(text, "--align-header", "left", "--drop", "note"))


def test_a_column_that_begins_with_unknown_gaps(fit):
    text = HEADER + "\n" + "1,Ely,.,2\n" * 70 + BODY
    assert_the_clean_fit(following_the_advice(fit, text, [0]), 70)


def test_sorted_text_of_many_values_is_left_out(fit):
    notes = [f"k{i // 5}" for i in range(600)]
    found = fit(pd.concat([FRAME] * 10).assign(note=notes).to_csv(index=False))
    assert_the_clean_fit(found | {"rows": found["rows"] / 10})


def test_a_period_in_parquet_is_no_feature(fit):
    FRAME.assign(month=pd.period_range("2020-01", periods=60, freq="M")).to_parquet("data.parquet")
    assert_the_clean_fit(fit(None, name="data.parquet"))


def test_a_missing_last_cell_of_one_column_keeps_its_prediction(cli, fit):
    fit("x,y\n1,2\n2,4\n", "--save", "model")
    assert cli("predict", "model", written('x\n1\n""\n\n')).split()[1:] == ["2.0", '""']


def test_a_missing_cell_of_one_column_is_not_the_category_named_na(cli, fit):
    fit("k,y\nNA,1\nb,3\nNA,1\nb,3\n", "--missing", "", "--save", "model")
    assert cli("predict", "model", written('k\n""\nNA\n""\n')).split()[1:] == ['""', "1.0", '""']


def test_categories_are_counted_in_all_the_rows_when_a_text_column_is_left_out(fit):
    rows = "".join(f"{'ab'[i // 580]},k{i // 5},{i % 7}\n" for i in range(600))
    assert "one category" not in " ".join(fit("group,note,y\n" + rows)["notes"])


def test_a_word_beside_the_table_is_no_label(fit):
    notes = [""] * 58 + ["Sum", "Average"]
    assert_the_clean_fit(fit(with_note(notes).replace("note", "")), 0)
    named = FRAME.assign(note=notes).set_axis([f"shop {i}" for i in range(60)]).rename_axis("shop")
    assert_the_clean_fit(fit(named.to_csv(), "--drop", "note"), 0)


def test_doses_in_triplicate_are_no_totals(fit):
    doses = np.repeat([0, 10, 30, 100], 3)
    text = pd.DataFrame({"dose": doses, "y": (5 + 0.4 * doses + FRAME.a[:12]).round(2)})
    assert fit(text.to_csv(index=False))["rows"] == 12


def test_points_that_may_group_thousands(fit):
    text = "x;y\n632;1\n1.550;2\n2.010;4\n"
    thousands, decimals = (following_the_advice(fit, text, [choice]) for choice in (0, 1))
    assert_close(thousands["coef"]["x"], np.polyfit([632, 1550, 2010], [1, 2, 4], 1)[0])
    assert_close(decimals["coef"]["x"], np.polyfit([632, 1.55, 2.01], [1, 2, 4], 1)[0])


@cases(
    "below",
    {
        "a second table": "2021,,2022,2023\n" + "".join(LINES[1:6]),
        "two more": "1e6,Budget,1e6,1e6\n\n0.1,Growth,0.2,0.3\n",
        "results": "0.5,Slope,2.1,\n0.9,Correlation,0.4,1\n",
    },
)
def test_what_a_blank_row_parts_from_the_data(fit, below):
    assert_the_clean_fit(following_the_advice(fit, f"{CLEAN}\n{below}", [0]), len(below.split()))


def test_a_second_table_with_the_same_header(fit):
    text = f"{CLEAN}\n{HEADER}\n1e6,Budget,1e6,1e6\n"
    assert_the_clean_fit(following_the_advice(fit, text, [0]), 1)


def test_a_region_whose_population_alone_is_a_sum(fit):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"people": rng.integers(1e4, 1e5, 40), "age": rng.uniform(30, 50, 40)})
    rows["y"] = rng.uniform(2, 9, 40)
    text = rows.to_csv(index=False) + f"{rows.people.sum()},40.1,5.5\n"
    found = following_the_advice(fit, text, [0])
    assert (found["rows"], found["rows_left_out"]) == (40, 1)
    assert_close([*found["coef"].values()], exact(rows.values[:, :2], rows.y.values)[1], 1e-9)


def test_a_blank_row_above_more_of_the_data(fit):
    assert_the_clean_fit(fit(inserted("", 58)), 0)


def test_a_short_joined_file_is_no_appendix(fit):
    assert_the_clean_fit(fit(inserted(f"{HEADER}\n,Ely,1,2", 58)), 1)


def test_a_first_row_that_only_looks_like_years(fit):
    assert following_the_advice(fit, inserted("1950,Ely,2010,1999", 2), [1])["rows"] == 61
