"""Test AUC when all that is known of the labels is one total for each value of a column.

    AGGSPARK_DATA=<folder> python -m benchmarks.few_bags

Every release is imported, and the default method fitted and scored, through the public API. The other methods run
on that release's members, collected once. No setting is tuned on a label.
"""

import tempfile
import uuid
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec

import numpy as np
import pandas as pd
from pyspark.sql import DataFrame
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import aggspark as ag
from aggspark.features.encoding import Encoding
from aggspark.features.matrix import Floats, Matrix
from aggspark.fitting.data.blocks import Bags, LocalBlocks
from aggspark.fitting.data.training import TrainingData
from aggspark.fitting.glm.problem import Problem
from aggspark.fitting.glm.proportions.bag_table import BagTable
from aggspark.fitting.glm.proportions.invcal import fit_invcal
from aggspark.fitting.glm.proportions.refitting import fit_amm, fit_mean_map
from aggspark.fitting.objective.families import BINOMIAL
from benchmarks import datasets
from benchmarks.datasets import Dataset
from benchmarks.in_memory import Bagged, Rows
from benchmarks.tables import write_table

KEYS = {
    "adult": ["race", "education", "native_country"],
    "bank": ["education", "poutcome", "job"],
    "census": ["race", "class_of_worker", "birth_country"],
}
TARGET, MARGINALS_GAP, OTHER_SPLITS = 0.765, 0.003, range(1, 6)
SCRATCH = tempfile.TemporaryDirectory()
DEFAULT = "**default (bag loss)**"

# From the large-domain table of Patrini, "Learning from Aggregates" (2015), in the order of KEYS.
PAPER = {
    "Mean Map": [80.93, 76.65, 74.01, 54.64, 50.71, 49.70, 75.21, 90.37, 75.52],
    "LMM G": [81.79, 78.40, 78.78, 54.66, 51.00, 51.93, 75.80, 71.75, 76.31],
    "LMM G,s": [84.89, 78.94, 80.12, 49.27, 51.00, 65.81, 84.88, 60.71, 69.74],
    "AMM-min from Mean Map": [83.73, 77.39, 80.67, 52.85, 75.27, 58.19, 89.68, 84.91, 68.36],
    "AMM-min from LMM G": [83.41, 82.55, 81.96, 51.61, 75.16, 57.52, 87.61, 88.28, 76.99],
    "AMM-min from LMM G,s": [81.18, 78.53, 81.96, 52.03, 75.16, 53.98, 89.93, 83.54, 52.13],
    "AMM-min from ones": [81.32, 75.80, 80.05, 65.13, 64.96, 66.62, 89.09, 88.94, 56.72],
    "AMM-max from Mean Map": [82.57, 71.63, 81.39, 48.46, 51.34, 56.90, 50.75, 66.76, 58.67],
    "AMM-max from LMM G": [82.75, 72.16, 81.39, 50.58, 47.27, 34.29, 48.32, 67.54, 77.46],
    "AMM-max from LMM G,s": [82.69, 70.95, 81.39, 66.88, 47.27, 34.29, 80.33, 74.45, 52.70],
    "AMM-max from ones": [75.22, 67.52, 77.67, 66.70, 61.16, 71.94, 57.97, 81.07, 53.42],
    "raw labels": [90.55, 90.55, 90.50, 79.52, 75.55, 79.43, 94.31, 94.37, 94.45],
}
STARTS = {"Mean Map": "mean_map", "LMM G": "lmm", "LMM G,s": ag.LMM("G,s"), "ones": "ones", "10 random": "random"}
SOLVERS: dict[str, Callable] = {
    "Mean Map": fit_mean_map,
    **{f"LMM {kind}": partial(fit_mean_map, options=ag.LMM(kind)) for kind in ("G", "G,s", "nc")},
    **{
        f"AMM-{variant} from {name}": partial(fit_amm, options=ag.AMM(variant, start))
        for variant in ("min", "max")
        for name, start in STARTS.items()
    },
    "InvCal": lambda problem, members: fit_invcal(problem, BagTable.gather(members), ag.InvCal()),
}


@dataclass(frozen=True)
class Case:
    """A data set bagged by one column, which is no feature, and what Spark made of it."""

    data: Dataset
    key: str
    encoding: Encoding
    members: LocalBlocks
    mean_label: float
    default_auc: float


def in_spark(frame: pd.DataFrame) -> DataFrame:
    """Through a file: Spark would evaluate a local table's expressions on the driver, again for every job."""
    path = f"{SCRATCH.name}/{uuid.uuid4().hex}.parquet"
    frame.to_parquet(path)
    return ag.local_session().read.parquet(path)


def imported(store: ag.Store, data: Dataset, keys: list[str], features: list[str]) -> ag.Release:
    train = data.split()[0]
    tables = {key: train.groupby(key)[data.label].sum().rename("total").reset_index() for key in keys}
    reports = [ag.Report(in_spark(table), keys=key, label_sum="total") for key, table in tables.items()]
    rows = in_spark(train.drop(columns=data.label))
    numeric = [name for name in features if name in data.numeric]
    chosen = ag.Features(numeric, [name for name in features if name not in numeric])
    return ag.import_aggregates(reports, rows, store=store, name=f"{data.name} by {keys}", features=chosen)


def auc_of(model: ag.Model, data: Dataset) -> float:
    test = data.split()[1]
    return roc_auc_score(test[data.label], model.to_sklearn().predict(test))


def run_case(store: ag.Store, data: Dataset, key: str) -> Case:
    release = imported(store, data, [key], data.without(key).features)
    training = TrainingData([release])
    with training.members() as members:
        assert isinstance(members, LocalBlocks)
        return Case(
            data, key, training.encoding, members, training.mean_label, auc_of(ag.fit(release, "binomial"), data)
        )


def other_methods(case: Case) -> dict[str, float]:
    train, test = case.data.split()
    train_rows, test_rows = (Rows(case.encoding, None).encode(frame) for frame in (train, test))
    problem = Problem(BINOMIAL, case.encoding.width, case.mean_label)
    slopes = {name: solve(problem, case.members).theta[1:] for name, solve in SOLVERS.items()}
    x, labels = as_sparse(train_rows.matrix), train[case.data.label].to_numpy()
    if find_spec("llp_learn"):
        slopes["`llp-learn` EM"] = peer_em(x, pd.factorize(train[case.key])[0], labels)
    slopes["raw labels"] = LogisticRegression(max_iter=1000).fit(x, labels).coef_[0]
    scores = {name: roc_auc_score(test[case.data.label], test_rows.matrix.dot(each)) for name, each in slopes.items()}
    return {DEFAULT: case.default_auc, **scores}


def peer_em(x: sparse.csr_array, bags: Floats, labels: Floats) -> Floats:
    """With its default random start, around scikit-learn's default logistic regression."""
    from llp_learn.em import EM

    peer = EM(LogisticRegression(), random_state=0)
    with warnings.catch_warnings(action="ignore"):
        peer.fit(x, bags, np.bincount(bags, labels) / np.bincount(bags))
    return peer.model.coef_[0]


def default_in_memory(data: Dataset, key: str, seed: int) -> float:
    (train, test), others = data.split(seed), data.without(key)
    rows, bags = Rows.of_frame(train, others.numeric, others.categorical), pd.factorize(train[key])[0]
    sizes = np.bincount(bags)
    labelled = Bags.of(np.arange(len(sizes)), np.bincount(bags, train[data.label]) / sizes, sizes)
    theta = Bagged.of(rows, bags).fit(labelled, family=BINOMIAL)
    return roc_auc_score(test[data.label], rows.encode(test).predictor(theta))


def as_sparse(matrix: Matrix) -> sparse.csr_array:
    return sparse.hstack([sparse.csr_array(matrix.numeric), matrix.indicators], format="csr")


def raw_auc(data: Dataset, numeric: list[str]) -> float:
    train, test = data.split()
    rows = Rows.of_frame(train, numeric, data.categorical)
    oracle = LogisticRegression(max_iter=1000).fit(as_sparse(rows.matrix), train[data.label])
    return roc_auc_score(test[data.label], oracle.decision_function(as_sparse(rows.encode(test).matrix)))


def write_cases(cases: list[Case]) -> float:
    """Returns the default method's mean over the adult and bank cases."""
    scores = 100 * pd.DataFrame(map(other_methods, cases)).T
    again = [[default_in_memory(case.data, case.key, seed) for case in cases[:6]] for seed in OTHER_SPLITS]

    def line(name: str, ours: Floats) -> list[str]:
        cells = [f"{value:.1f}" for value in (*ours[:6], np.mean(ours[:6]), *ours[6:])]
        if paper := PAPER.get(name):
            theirs = (*paper[:6], np.mean(paper[:6]), *paper[6:])
            cells = [f"{cell} ({value:.1f})" for cell, value in zip(cells, theirs, strict=True)]
        return [name, *cells, *[""] * (10 - len(cells))]

    names = [f"{case.data.name}: {case.key.replace('_', ' ')}" for case in cases]
    lines = [line(name, row.to_numpy()) for name, row in scores.iterrows()]
    lines.insert(1, line(f"default, {len(again)} other splits", 100 * np.mean(again, axis=0)))
    write_table("accuracy.md", "few-bags", ["Method", *names[:6], "**mean of six**", *names[6:]], lines)
    return scores.loc[DEFAULT].iloc[:6].mean() / 100


def write_other_aggregates(store: ag.Store, adult: Dataset) -> float:
    """Returns what the one-column totals lose against the raw labels."""
    marginals = auc_of(ag.fit(imported(store, adult, adult.categorical, adult.categorical), "binomial"), adult)
    categorical, every = raw_auc(adult, []), raw_auc(adult, adult.numeric)
    lines = [[f"{len(adult.categorical)} one-column totals", "categorical", "default", marginals, categorical]]
    train = in_spark(adult.split()[0])
    for name, privacy in (("1,000 rados", None), ("1,000 rados, ε = 1", ag.Privacy(epsilon=1))):
        label = ag.Label(adult.label, bounds=(0, 1))
        release = ag.publish(train, store=store, name=name, label=label, aggregate="rados", privacy=privacy)
        methods = {"default": "auto", "RadoBoost": "radoboost", "RadoBoost as published": ag.RadoBoost(rescale=False)}
        lines += [[name, "all", n, auc_of(ag.fit(release, "binomial", m), adult), every] for n, m in methods.items()]
    header = ["Aggregates of adult", "Features", "Method", "AUC", "Raw labels"]
    write_table(
        "accuracy.md", "other-aggregates", header, [[*row[:3], *(f"{v:.4f}" for v in row[3:])] for row in lines]
    )
    return categorical - marginals


def main() -> None:
    tables = [datasets.adult(), datasets.bank().without("duration"), datasets.census()]
    with SCRATCH as folder:
        store = ag.Store(ag.local_session(), f"{folder}/store")
        cases = [run_case(store, data, key) for data in tables for key in KEYS[data.name]]
        gap = write_other_aggregates(store, tables[0])
    mean = write_cases(cases)
    if mean < TARGET or gap > MARGINALS_GAP:
        raise SystemExit(f"Missed a target: mean AUC {mean:.4f} of {TARGET}, gap {gap:.4f} of {MARGINALS_GAP}.")


if __name__ == "__main__":
    main()
