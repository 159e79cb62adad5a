"""Publishing and fitting without Spark, for experiments that need thousands of fits.

The strategies, mechanisms and solvers are the product's own. Only the tables between them are left out.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa

from aggspark.bagging.kernels.tree import SplitTree
from aggspark.bagging.prepared import SAMPLE_ROWS
from aggspark.bagging.shards import BAGS_PER_SHARD, SHARD_ROWS
from aggspark.bagging.strategy import Bagging
from aggspark.core.arrow import to_lists
from aggspark.features.encoding import CategoricalTerm, Encoding, NumericTerm
from aggspark.features.matrix import Floats, Ints, Matrix, grouping
from aggspark.fitting.data.blocks import Bags, Block, LocalBlocks
from aggspark.fitting.glm.iterative import fit_glm, with_bag_defaults
from aggspark.fitting.glm.least_squares import fit_linear, fit_linear_instances
from aggspark.fitting.glm.mean_operator import Operator, fit_operator, rows_with_gram, variance_within
from aggspark.fitting.glm.problem import Problem, Solution
from aggspark.fitting.objective.families import GAUSSIAN, Family
from aggspark.privacy.mechanisms import BagLabels
from aggspark.privacy.operator import MeanOperator, row_weights
from aggspark.privacy.terms import Privacy


@dataclass(frozen=True)
class Rows:
    """Encoded features. They must be in random order, as a shard's rows are."""

    encoding: Encoding
    table: pa.Table

    @classmethod
    def of_numbers(cls, x: Floats) -> "Rows":
        term = NumericTerm(column="x", dtype="array<double>", length=x.shape[1])
        encoding = Encoding(numeric=(term,), centre=x.mean(axis=0).tolist(), scale=x.std(axis=0).tolist())
        return cls(encoding, _table(x, np.empty((len(x), 0))))

    @classmethod
    def of_frame(cls, frame: pd.DataFrame, numeric: list[str], categorical: list[str]) -> "Rows":
        encoding = Encoding(
            numeric=[NumericTerm(column=name, dtype="double") for name in numeric],
            categorical=[
                CategoricalTerm(columns=[name], dtypes=["string"], values=sorted(frame[name].unique()))
                for name in categorical
            ],
            centre=frame[numeric].mean().tolist(),
            scale=frame[numeric].std(ddof=0).tolist(),
        )
        return cls(encoding, pa.table({})).encode(frame)

    def encode(self, frame: pd.DataFrame) -> "Rows":
        """Other rows in the same encoding."""
        slots, first = np.empty((len(frame), len(self.encoding.categorical))), 0
        for index, term in enumerate(self.encoding.categorical):
            codes = pd.Index(term.values).get_indexer(frame[term.columns[0]])
            slots[:, index], first = np.where(codes < 0, -1, codes + first), first + len(term.values)
        return Rows(self.encoding, _table(frame[[t.column for t in self.encoding.numeric]].to_numpy(float), slots))

    @cached_property
    def matrix(self) -> Matrix:
        """Standardised, as are the coefficients that the fits return, whose first is the intercept."""
        return self.encoding.standardise(self.encoding.matrix(self.table))

    @cached_property
    def gram(self) -> Floats:
        return self.matrix.gram()

    def predictor(self, theta: Floats) -> Floats:
        return theta[0] + self.matrix.dot(theta[1:])

    def bagged(self, bagging: Bagging, labels: Floats | None = None) -> "Bagged":
        """The rows routed to shards and cut into bags. `labels` are what `LabelBags` sort on."""
        table = self.table if labels is None else self.table.append_column("label", pa.array(labels))
        points = bagging.space(table.slice(0, SAMPLE_ROWS), self.encoding)(table)
        shards, bags = np.zeros(len(points), np.int64), np.empty(len(points), np.int64)
        if len(points) > SHARD_ROWS:
            keys = np.arange(len(points))
            tree = SplitTree.fit(points[:SAMPLE_ROWS], keys[:SAMPLE_ROWS], -(-len(points) // SHARD_ROWS))
            shards = tree.route(points, keys)
        for shard in range(shards.max() + 1):
            cut = bagging.cut(points[shards == shard], np.random.default_rng([bagging.seed, shard]))
            bags[shards == shard] = shard * BAGS_PER_SHARD + cut
        return Bagged.of(self, bags)

    def fit_raw(self, labels: Floats, family: Family = GAUSSIAN, l2: float | None = None) -> Floats:
        """The fit to the raw labels."""
        problem = Problem(family, self.matrix.width, float(labels.mean()), l2)
        blocks = LocalBlocks([Block.of_centroids(self.matrix, Bags.of(np.arange(len(labels)), labels))])
        return (fit_linear if family is GAUSSIAN else fit_glm)(problem, blocks).theta

    def fit_operator(self, labels: Floats, family: Family, privacy: Privacy, bounds: tuple[float, float]) -> Floats:
        """Release a mean operator, and fit it as `fit` does by default."""
        mechanism = MeanOperator.calibrate(privacy, bounds, self.matrix)
        weights = row_weights(self.matrix, mechanism.radius, mechanism.norm)
        gram = self.matrix.gram(weights)
        total = mechanism.release(mechanism.totals(self.matrix, labels)) + mechanism.offset * gram[0]
        operator = Operator(total, mechanism.noise_variance)
        block = Block.of_centroids(self.matrix, Bags.of(np.arange(len(labels)), 0.0, weight=weights))
        if family is GAUSSIAN:
            operator, block = replace(operator, dispersion=variance_within(bounds)), rows_with_gram(gram)
        problem = Problem(family, self.matrix.width, total[0] / gram[0, 0])
        return fit_operator(problem, LocalBlocks([block]), operator).theta


@dataclass(frozen=True)
class Bagged:
    rows: Rows
    order: Ints
    """The rows, bag by bag."""
    sizes: Ints

    @classmethod
    def of(cls, rows: Rows, bags: Ints) -> "Bagged":
        return cls(rows, np.argsort(bags, kind="stable"), np.unique(bags, return_counts=True)[1])

    @cached_property
    def members(self) -> Matrix:
        return self.rows.matrix.take(self.order)

    @cached_property
    def centroids(self) -> Matrix:
        return Matrix.of_numbers(self.members.weighted_sums(grouping(self.sizes)) / self.sizes[:, None])

    def release(self, labels: Floats, mechanism: BagLabels) -> Bags:
        released, noise = mechanism.release(mechanism.totals(labels[self.order], self.sizes), self.sizes)
        count = self.sizes if mechanism.aggregate == "mean" else 1
        return Bags.of(np.arange(len(self.sizes)), released, count, noise)

    def fit(self, bags: Bags, method: str = "bag", family: Family = GAUSSIAN, l2: float | None = None) -> Floats:
        return self.solve(bags, method, family, l2).theta

    def solve(self, bags: Bags, method: str = "bag", family: Family = GAUSSIAN, l2: float | None = None) -> Solution:
        """Other families than the Gaussian take the bag loss only."""
        problem = Problem(family, self.rows.matrix.width, float(np.average(bags.label, weights=self.sizes)), l2)
        if family is not GAUSSIAN:
            return fit_glm(with_bag_defaults(problem), LocalBlocks([Block(self.members, self.sizes, bags)]))
        if method == "instance":
            block = Block.of_centroids(self.centroids, replace(bags, count=self.sizes.astype(float)))
            return fit_linear_instances(problem, LocalBlocks([block]), self.rows.gram)
        return fit_linear(problem, LocalBlocks([Block.of_centroids(self.centroids, bags)]))


def _table(numeric: Floats, slots: Floats) -> pa.Table:
    return pa.table({"numeric": to_lists(numeric), "slots": to_lists(slots.astype(np.int32))})
