"""Shows rows, which are dicts of cells by column, as text and as a chart."""

import statistics

FAILED = "failed"  # the column that says what went wrong, in a row that has no times


def timed(rows):
    return [row for row in rows if FAILED not in row]


def cell(value):
    return f"{value:.{2 if value < 20 else 1}f}" if isinstance(value, float) else str(value)


def line_of(row):
    return " | ".join(f"{column}: {cell(value)}" for column, value in row.items())


def table(rows):
    columns = list({column: None for row in (*timed(rows), *rows) for column in row})
    lines = [columns, ["---"] * len(columns), *([cell(row.get(column, "")) for column in columns] for row in rows)]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def chart(rows, names, title, path):
    from matplotlib.figure import Figure

    rows = [row for row in rows if "% of copy" in row]
    figure = Figure((8, 0.27 * len(rows) + 1.2), layout="constrained")
    axes = figure.subplots()
    labels = {
        "braze": "Braze",
        "eager": "eager PyTorch",
        "inductor": "Inductor",
        "dynamic": "Inductor, dynamic sizes",
        "xla": "XLA",
    }
    for name, marker in zip(names, "osD^v", strict=False):
        axes.plot(
            [100 * row["copy"] / row[name] for row in rows],
            [row["workload"] for row in rows],
            marker,
            label=labels[name],
            markersize=8 if name == "braze" else 4,
        )
    axes.set(xlabel="% of copy speed", title=title, xlim=0, ylim=(len(rows), -1))
    axes.axvline(100, color="grey", linewidth=0.8)
    axes.grid(axis="y", linewidth=0.3)
    figure.legend(loc="outside lower center", ncols=5, frameon=False)
    figure.savefig(path, dpi=110)


def ratio_notes(rows):
    """The geometric mean and the least of each column whose name starts with "x "."""
    ratios = {column: [row[column] for row in rows] for column in rows[0] if column.startswith("x ")}
    return [f"{statistics.geometric_mean(each):.2f}{column}, least {min(each):.2f}" for column, each in ratios.items()]
