"""The pictures under docs/images."""

import io

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.figure import Figure
from PIL import Image
from scipy.spatial import ConvexHull

from aggspark.analysis.charts import BLUE, GREY, ORANGE, plain_logs, tidy
from aggspark.bagging.kernels.kmeans import kmeans_bags
from benchmarks.experiment_grid import COLUMNS, LOSSES, RAW, ROWS, SIZES, STRATEGIES
from benchmarks.tables import DOCS


def plot_experiments(means: pd.Series, printed: dict[tuple[str, int], dict[str, float]]) -> None:
    """`means` is the error by loss, k and strategy. `printed` holds the paper's, by loss and k."""
    figure = Figure(figsize=(10, 3.5), layout="constrained")
    names = list(STRATEGIES)
    for axes, loss in zip(figure.subplots(1, 3, sharex=True, sharey=True), LOSSES, strict=True):
        for k, colour, shift in zip(SIZES, (BLUE, ORANGE), (-0.13, 0.13), strict=True):
            places = dict(zip(names, np.arange(len(names)) + shift, strict=True))
            axes.plot(means[loss, k][names], list(places.values()), "o", color=colour, label=f"measured, k = {k}")
            theirs = printed[loss, k]
            axes.plot(list(theirs.values()), [places[n] for n in theirs], "x", color=colour, label=f"printed, k = {k}")
        axes.axvline(means[loss, SIZES[0], RAW], color=GREY, linestyle="--", label=RAW)
        tidy(axes, "Squared error of the coefficients").set_title(loss, loc="left", fontsize=11)
        axes.set(xscale="log", ylim=(len(names) - 0.5, -0.5))
        axes.set_xticks([1e-4, 1e-3, 0.01, 0.1, 1, 10], ["", "0.001", "0.01", "0.1", "1", "10"])
        axes.set_yticks(range(len(names)), names)
        axes.minorticks_off()
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=5, frameon=False)
    _save(figure, "experiments.png")


def plot_headline(errors: pd.DataFrame) -> None:
    """`errors` is `experiment_grid.errors_by_size`."""
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    left, right = figure.subplots(1, 2, width_ratios=(1, 1.15))
    rng = np.random.default_rng(4)
    angles, radii = rng.uniform(0, 2 * np.pi, 500), rng.random(500) ** 0.65
    points = np.column_stack([radii * np.cos(angles), radii * np.sin(angles)])
    bags = kmeans_bags(points.astype(np.float32), 25, "high", seed=0)
    for index in np.unique(bags):
        bag = points[bags == index]
        colour = colormaps["tab10"](index % 10)
        left.fill(*bag[ConvexHull(bag).vertices].T, color=colour, alpha=0.16, linewidth=0)
        left.plot(*bag.T, "o", color=colour, markersize=3, mew=0)
    left.set_axis_off()
    left.set_title("Similar rows share a bag, and one label", loc="left", fontsize=11)

    for strategy, colour in (("random", ORANGE), ("k-means", BLUE)):
        right.plot(errors[strategy], "o-", color=colour, markersize=4)
        end = errors.index[-1], errors[strategy].iloc[-1]
        right.annotate(
            f"{strategy}\nbags: {end[1]:.0f}×", end, (8, 0), textcoords="offset points", color=colour, va="center"
        )
    right.axhline(1, color=GREY, linestyle="--")
    right.annotate(RAW, (errors.index[-1], 1), (0, 5), textcoords="offset points", color=GREY, ha="right")
    tidy(right, f"Rows in a bag ({ROWS:,} rows, {COLUMNS} features)", "Coefficient error, relative to raw labels")
    plain_logs(right)
    right.set_xticks(errors.index)
    right.set_title("That keeps the error low as bags grow", loc="left", fontsize=11)
    _save(figure, "headline.png")


def _save(figure: Figure, name: str) -> None:
    """With a palette, which makes the file a third of the size."""
    buffer = io.BytesIO()
    figure.savefig(buffer, dpi=140)
    (DOCS / "images").mkdir(exist_ok=True)
    picture = Image.open(buffer).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE)
    picture.save(DOCS / "images" / name, optimize=True)
