"""Draw docs/performance.png from the first table of docs/performance.md."""

import re
from pathlib import Path

from matplotlib.figure import Figure

PAGE_PATH = Path(__file__).parents[1] / "docs" / "performance.md"
COLORS_BY_ENGINE = {
    "Monoidal": "#b00020",
    "Polars": "#56b4e9",
    "Daft": "#777777",
    "Spark SQL": "#e69f00",
}
BAR_HEIGHT = 1 / (len(COLORS_BY_ENGINE) + 1)

table = re.search(r"(?m)(^\|.*\n)+", PAGE_PATH.read_text())[0]
header, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines())

figure = Figure(figsize=(8, 4), layout="constrained")
axes = figure.subplots()
for engine_index, (engine, color) in enumerate(COLORS_BY_ENGINE.items()):
    labels = [row[header.index(engine)] for row in rows]
    ratios = [float(label.removesuffix("x")) for label in labels]
    positions = [row_index + engine_index * BAR_HEIGHT for row_index in range(len(rows))]
    bars = axes.barh(positions, ratios, BAR_HEIGHT, color=color, label=engine)
    axes.bar_label(bars, labels, padding=3, bbox={"color": "white", "pad": 0})
axes.axvline(1, color="#009e73", label="DuckDB", zorder=0)
center_offset = BAR_HEIGHT * (len(COLORS_BY_ENGINE) - 1) / 2
axes.set_yticks([index + center_offset for index in range(len(rows))], [row[0] for row in rows])
axes.invert_yaxis()
axes.margins(x=0.08)
axes.set_xlabel("wall time over DuckDB's, geometric mean, on 2 cores; shorter is faster")
figure.legend(loc="outside upper center", ncols=len(COLORS_BY_ENGINE) + 1, frameon=False)
figure.savefig(PAGE_PATH.with_suffix(".png"), dpi=110)
