"""Draw the zoo's table in docs/speed.md."""

from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).resolve().parents[1] / "docs"
PANELS = {
    "A step, over tuned PyTorch": 4,
    "predict, over the quicker runtime": 6,
    "One sample, over eager PyTorch": 7,
}  # with their columns


def main():
    lines = (DOCS / "speed.md").read_text(encoding="utf-8").splitlines()
    rows = [[cell.strip(" *`") for cell in line.split("|")[1:-1]] for line in lines if line.count("|") == 9][2:]
    figure = Figure(figsize=(11, 4.6), layout="constrained")
    for axes, (title, column) in zip(figure.subplots(1, 3, sharey=True), PANELS.items()):
        ratios = [float(row[column]) for row in rows]
        colours = ["tab:red" if ratio > 1 else "tab:blue" for ratio in ratios]
        bars = axes.barh([row[0] for row in rows], [min(ratio, 1.7) for ratio in ratios], color=colours)
        axes.bar_label(bars, [f"{ratio:.2f}" for ratio in ratios], padding=2, fontsize=8)
        axes.axvline(1, color="grey", linewidth=0.8, zorder=0)
        axes.set(xlim=(0, 1.9), ylim=(len(rows) - 0.4, -0.6), xlabel="minidl's time over the peer's", title=title)
    figure.savefig(DOCS / "images" / "zoo.png", dpi=90)


if __name__ == "__main__":
    main()
