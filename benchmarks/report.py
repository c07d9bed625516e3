"""Writes the tables of the manual from the results, between their markers."""

import json
import re
from pathlib import Path
from statistics import geometric_mean

HERE = Path(__file__).parent
NAMES = {"numpy": "NumPy", "torch": "PyTorch", "jax": "JAX"}
LINEAR, RIDGE, GELS = ("numpy", "sklearn"), ("numpy", "sklearn_ridge"), ("torch", "lstsq")
FASTEST = [("numpy", "intelex"), RIDGE, GELS, ("numpy", "lstsq")]


def results(name):
    return json.loads((HERE / f"results/{name}.json").read_text())


def table(heading, rows, left=1):
    rule = ["---"] * left + ["--:"] * (len(heading) - left)
    return "\n".join("| " + " | ".join(row) + " |" for row in [heading, rule, *rows])


def pick(part, backend, solver, **wanted):
    wanted |= {"backend": backend, "solver": solver}
    return [row for row in results(part)["rows"] if wanted.items() <= row.items()]


def ratios(ours, *peers):
    """The fastest peer's time over ours, at each size."""
    return [
        min(row["median"] for row in others) / own["median"]
        for own, *others in zip(ours, *peers, strict=True)
    ]


def figure(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def times(value, target=None):
    text = figure(float(f"{value:.2g}") if value < 1 else value) + "×"
    return f"**{text}, missed**" if target and value < target else text


def size(row):
    return f"{row['m']:,}×{row['n']:,}"


def against(part, backend, peers, **wanted):
    """Speed-ups of the normal equation over the fastest of some backends' solvers."""
    ours = pick(part, backend, "normal_equation", **wanted)
    return ratios(ours, *(pick(part, *peer, **wanted) for peer in peers))


def targets():
    double, single = {"dtype": "float64"}, {"dtype": "float32"}
    every_peer = [*FASTEST, ("numpy", "sklearn"), ("jax", "lstsq")]
    fastest = against("grid", "numpy", every_peer, **double)
    lines = [
        ("NumPy, against the fastest peer at each size", fastest, 2),
        ("The same, at the worst size", [min(fastest)], 1),
        ("NumPy, against `LinearRegression`", against("grid", "numpy", [LINEAR], **double), 12),
        ("NumPy in float32, against `Ridge`", against("grid", "numpy", [RIDGE], **single), 2.5),
        ("PyTorch, against `lstsq` with gels", against("grid", "torch", [GELS], **double), 6),
        ("JAX, against jitted `lstsq`", against("grid", "jax", [("jax", "lstsq")], **double), 12),
    ]
    rows = [[label, f"{aim}×", times(geometric_mean(found), aim)] for label, found, aim in lines]
    return table(["", "Target", "Measured"], rows)


def conditions():
    choices = [
        ("Independent", "conditions", {"condition": 1}, None),
        ("Condition 30", "grid", {"dtype": "float64"}, None),
        ("Condition 500", "conditions", {"condition": 500}, 5),
        ("Condition 1e7", "conditions", {"condition": 1e7}, 1),
    ]
    for name in dict.fromkeys(row["table"] for row in results("tables")["rows"]):
        choices.append((name.replace("_", " ").capitalize(), "tables", {"table": name}, None))
    rows = []
    for label, part, wanted, aim in choices:
        by_peer = [geometric_mean(against(part, "numpy", [x], **wanted)) for x in FASTEST[:3]]
        sides = [("numpy", "normal_equation"), *FASTEST[:3]]
        worst = [max(row["error"] for row in pick(part, *side, **wanted)) for side in sides]
        speed_ups = [times(by_peer[0]), times(by_peer[1]), times(by_peer[2], aim)]
        rows.append([label, *speed_ups, *(f"{x:.0e}".replace("0e+00", "0") for x in worst)])
    peers = ["intelex", "`Ridge`", "gels"]
    return table(
        ["Columns", *(f"Over {x}" for x in peers), "Error", *(f"Of {x}" for x in peers)], rows
    )


def descent():
    def loops(part, backend):
        ours, theirs = (
            pick(part, backend, x) for x in ("gradient_descent_epochs", "textbook_epochs")
        )
        return min(ratios(ours, theirs))

    lines = [
        ("500 epochs at 1,000,000×50", "epochs-500", 100),
        ("5 epochs, the worse of 1,000,000×50 and 20,000×1,500", "epochs-5", 1 / 1.2),
        ("100 epochs at 1,000×20,000", "epochs-wide", 1 / 1.2),
    ]
    rows = [
        [label, times(aim), *(times(loops(part, backend), aim) for backend in NAMES)]
        for label, part, aim in lines
    ]
    first = [
        max(row["first"] - row["median"] for row in pick("grid", "jax", name))
        for name in ("normal_equation", "gradient_descent")
    ]
    return table(["Descent, against the textbook loop", "Target", *NAMES.values()], rows) + (
        f"\n\nCompiling adds at most {first[0]:.1f} s to JAX's first `normal_equation` "
        "of a shape on this grid, "
        f"and {first[1]:.1f} s to its first `gradient_descent`."
    )


def grid(dtype):
    rows = [row for row in results("grid")["rows"] if row["dtype"] == dtype]
    lines = []
    for backend, solver in dict.fromkeys((row["backend"], row["solver"]) for row in rows):
        own = pick("grid", backend, solver, dtype=dtype)
        errors = [row["error"] for row in own if row.get("error") is not None]
        worst = (
            f"{max(errors):.0e}" + " (wrong)" * any(row["wrong"] for row in own) if errors else ""
        )
        memory = f"{max(row['memory'] for row in own) / 1e6:,.0f}"
        lines.append(
            [
                NAMES[backend],
                f"`{solver}`",
                *(figure(1e3 * row["median"]) for row in own),
                worst,
                memory,
            ]
        )
    return table(
        ["Backend", "Solver", *dict.fromkeys(map(size, rows)), "Worst error", "Most MB"], lines, 2
    )


def features():
    lines = []
    for row in results("features")["rows"].values():
        ours, theirs = row["ours"], row["theirs"]
        lines.append(
            [
                row["title"],
                row["peer"],
                *(figure(1e3 * side["median"]) for side in (ours, theirs)),
                times(row["target"]) if row["target"] else "",
                times(theirs["median"] / ours["median"], row["target"]),
                " / ".join(f"{side['memory'] / 1e6:,.0f}" for side in (ours, theirs)),
                ""
                if row["difference"] is None
                else f"{row['difference']:.0e}".replace("0e+00", "0"),
            ]
        )
    return table(
        ["xpfit", "Against", "ms", "Their ms", "Target", "Speed-up", "MB", "Difference"], lines, 2
    )


def nist():
    sets = results("nist")
    rows = [
        [name.capitalize(), *map("{:.1f}".format, digits.values())] for name, digits in sets.items()
    ]
    return table(["Set", *sets["filip"]], rows)


def errors():
    rows = [
        [
            row["name"],
            f"{row['condition']:,.0f}",
            *(f"{row[key]:.0e}" for key in ("likely", "true")),
            str(row["passes"]),
            f"{row['final']:.0e}",
        ]
        for row in results("errors")
    ]
    heading = ["Columns", "Condition", "Likely error", "True error", "Passes", "Error of the fit"]
    return table(heading, rows)


def machine():
    found = results("grid")["machine"]
    versions = ", ".join(f"{name} {version}" for name, version in found["versions"].items())
    return (
        f"Measured on {found['cores']} cores of an {found['cpu']} with "
        f"{found['memory'] / 2**30:.0f} GiB, {found['system']}, OpenBLAS's "
        f"{found['blas'][0]['architecture']} kernels, Python {found['python']}, {versions}."
    )


TABLES = {
    "targets": targets,
    "conditions": conditions,
    "descent": descent,
    "features": features,
    "nist": nist,
    "errors": errors,
    "machine": machine,
}
TABLES |= {"float64": lambda: grid("float64"), "float32": lambda: grid("float32")}

if __name__ == "__main__":
    for page in [HERE.parent / "README.md", *HERE.parent.glob("docs/*.md")]:
        marked = re.compile(r"(<!-- table: (\S+) -->\n).*?(<!-- end -->)", re.DOTALL)
        text = marked.sub(lambda m: f"{m[1]}\n{TABLES[m[2]]()}\n\n{m[3]}", page.read_text("utf-8"))
        page.write_text(text, "utf-8")
