"""What `pyspark.ml` expects of a model, and of anything that it saves."""

from collections.abc import Callable
from typing import TypeVar

from pyspark import ml
from pyspark.ml.param.shared import HasPredictionCol
from pyspark.ml.util import MLReadable, MLReader, MLWritable, MLWriter
from pyspark.sql import DataFrame

from aggspark.core.errors import AggsparkError
from aggspark.core.frames import column, require_frame
from aggspark.models.fitted import Fitted
from aggspark.models.spark.scoring import prediction

Stage = TypeVar("Stage", bound=MLReadable)


class ModelStage(ml.Model, HasPredictionCol, MLWritable, MLReadable):
    _fitted: Fitted

    def _transform(self, dataset: DataFrame) -> DataFrame:
        require_frame(dataset, "The input")
        output = self.getPredictionCol()
        if output.lower() in (name.lower() for name in dataset.columns):
            raise AggsparkError(
                f'The input already has a column "{output}". Rename it, or choose another with setPredictionCol.'
            )
        joined, expected = prediction(dataset, self._fitted)
        return joined.select(*(column(name) for name in dataset.columns), expected.alias(output))


class StageWriter(MLWriter):
    def __init__(self, store: Callable[[str, bool], None]) -> None:
        """`store` takes a path, and whether it may replace a stage that is there."""
        super().__init__()
        self._store = store

    def save(self, path: str) -> None:
        self._store(path, self.shouldOverwrite)


class StageReader(MLReader[Stage]):
    def __init__(self, load: Callable[[str], Stage]) -> None:
        super().__init__()
        self._load = load

    def load(self, path: str) -> Stage:
        return self._load(path)
