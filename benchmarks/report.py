"""Writes the tables of the manual from the results, between their markers."""

import json
import re
from pathlib import Path
from statistics import geometric_mean

HERE = Path(__file__).parent
NAMES = {"numpy": "NumPy", "torch": "PyTorch", "jax": "JAX"}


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


def targets():
    ours = {backend: pick("plain", backend, "normal_equation") for backend in NAMES}
    peers = [pick("plain", "numpy", name) for name in ("sklearn", "sklearn_ridge", "intelex")]
    peers += [pick("plain", backend, "lstsq") for backend in NAMES]
    fastest = ratios(ours["numpy"], *peers)
    lines = [
        ("NumPy, against the fastest peer at each size", fastest, 2),
        ("The same, at the worst size", [min(fastest)], 1),
        ("NumPy, against `LinearRegression`", ratios(ours["numpy"], peers[0]), 12),
        ("PyTorch, against `lstsq` with gels", ratios(ours["torch"], peers[4]), 5),
        ("JAX, against jitted `lstsq`", ratios(ours["jax"], peers[5]), 10),
    ]
    rows = [
        [label, f"{target}×", times(geometric_mean(found), target)]
        for label, found, target in lines
    ]
    return table(["", "Target", "Measured"], rows)


def by_backend():
    def hard(condition, dtype):
        def of(backend):
            only = {"condition": condition, "dtype": dtype}
            return ratios(
                pick("correlated", backend, "normal_equation", **only),
                pick("correlated", "torch", "lstsq", **only),
            )

        return of

    def loops(part):
        return lambda b: ratios(
            pick(part, b, "gradient_descent_epochs"), pick(part, b, "textbook_epochs")
        )

    def one_size(backend):
        only = {"n": 50, "dtype": "float64"}
        return ratios(
            pick("plain", backend, "normal_equation", **only),
            pick("plain", backend, "lstsq", **only),
        )

    lines = [
        ("1,000,000×50 in float64, against the library's `lstsq`", one_size, 5),
        ("Condition 1e3 in float64, against gels", hard(1e3, "float64"), 3),
        ("Condition 1e3 in float32, against gels", hard(1e3, "float32"), 3),
        ("Condition 1e7 in float64, against gels", hard(1e7, "float64"), 1),
        ("500 epochs at 1,000,000×50, against the textbook loop", loops("epochs-500"), 100),
        (
            "5 epochs, the worse of 1,000,000×50 and 20,000×1,500",
            lambda b: [min(loops("epochs-5")(b))],
            1 / 1.2,
        ),
        ("100 epochs at 1,000×20,000", loops("epochs-wide"), 1 / 1.2),
    ]
    rows = [
        [label, times(target), *(times(geometric_mean(of(b)), target) for b in NAMES)]
        for label, of, target in lines
    ]
    first = [
        max(row["first"] - row["median"] for row in pick("plain", "jax", name))
        for name in ("normal_equation", "gradient_descent")
    ]
    return table(["", "Target", *NAMES.values()], rows) + (
        f"\n\nCompiling adds at most {first[0]:.1f} s to JAX's first `normal_equation` "
        "of a shape on this grid, "
        f"and {first[1]:.1f} s to its first `gradient_descent`."
    )


def grid(dtype):
    rows = [row for row in results("plain")["rows"] if row["dtype"] == dtype]
    lines = []
    for backend, solver in dict.fromkeys((row["backend"], row["solver"]) for row in rows):
        own = pick("plain", backend, solver, dtype=dtype)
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
    found = results("plain")["machine"]
    versions = ", ".join(f"{name} {version}" for name, version in found["versions"].items())
    return (
        f"Measured on {found['cores']} cores of an {found['cpu']} with "
        f"{found['memory'] / 2**30:.0f} GiB, {found['system']}, OpenBLAS's "
        f"{found['blas'][0]['architecture']} kernels, Python {found['python']}, {versions}."
    )


TABLES = {
    "targets": targets,
    "by-backend": by_backend,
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
