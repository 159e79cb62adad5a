"""The sections of a job file. Those that the Python API also has are the same specs."""

import warnings
from typing import Any, ClassVar, Literal, Self

from pydantic import ConfigDict, Field, field_validator, model_validator

from aggspark.bagging.group import GroupBags
from aggspark.bagging.kmeans import KMeansBags
from aggspark.bagging.label import LabelBags
from aggspark.bagging.projection import ProjectionBags
from aggspark.bagging.random import RandomBags
from aggspark.bagging.sorted import SortedBags
from aggspark.bagging.strategy import Bagging
from aggspark.core.errors import AggsparkError, AggsparkWarning, suggestion
from aggspark.core.spec import Columns, Spec
from aggspark.features.columns import Features, Label
from aggspark.fitting.checks import look_up
from aggspark.fitting.fit import LEARNERS
from aggspark.fitting.learner import Learner
from aggspark.guidance.bags import GuidedBags
from aggspark.models.model import Model
from aggspark.models.storage import is_stored
from aggspark.privacy.terms import Budget, Privacy

STRATEGIES = {
    kind.strategy: kind
    for kind in (KMeansBags, GuidedBags, RandomBags, LabelBags, ProjectionBags, SortedBags, GroupBags)
}


class Section(Spec):
    model_config = ConfigDict(coerce_numbers_to_str=True)
    heading: ClassVar[str]

    @classmethod
    def title(cls) -> str:
        return cls.heading


class Input(Section):
    heading = "[input]"

    path: str | None = None
    table: str | None = None
    format: Literal["delta", "parquet", "csv"] | None = None
    where: str | None = None
    version: int | None = Field(default=None, ge=0)
    options: dict[str, bool | str] = Field(default_factory=dict)
    columns: Columns = ()
    """The names of a CSV file's columns, if it has no header row."""

    @model_validator(mode="after")
    def _one_place(self) -> Self:
        if self.path and self.table:
            raise AggsparkError(f"{self.heading} has both a path and a table. Keep one.")
        return self

    def like(self, main: "Input | None") -> "Input":
        """This input, read in the way of the job's main one unless it says otherwise."""
        if main is None:
            return self
        inherited = ["options", "columns", *([] if self.path or self.table else ["path", "table", "format", "version"])]
        return self.model_copy(update={k: getattr(main, k) for k in inherited if k not in self.model_fields_set})


class MainInput(Input):
    id: str | None = None
    drop: Columns = ()
    """Columns to leave out when the features are not listed."""


class ReportInput(Input):
    heading = "[[reports]]"

    keys: Columns
    label_sum: str | None = None
    proportion: str | None = None
    count: str | None = None
    noise_std: float = 0.0


class ReleaseSection(Section):
    heading = "[release]"

    store: str | None = None
    schema_name: str | None = Field(default=None, alias="schema")
    work: str | None = None
    name: str | None = None
    aggregate: str = "mean"
    members: str = "features"
    budget: Budget | None = None


class ModelSection(Section):
    heading = "[model]"

    path: str | None = None
    family: str = "gaussian"
    method: str = "auto"
    l2: float | Literal["auto"] = "auto"
    intercept: bool = True
    releases: Columns = ()
    last: int | None = Field(default=None, ge=1)
    decay: float = 1.0
    learner: str = "linear"
    depth: int | None = None
    rounds: int | None = None
    learning_rate: float | None = None
    workers: int | None = None
    onnx: str | None = None
    """Where to write the model as an ONNX file too."""

    def chosen_learner(self) -> Learner:
        kind = look_up("learner", self.learner, LEARNERS)
        settings = self.model_dump(include={"depth", "rounds", "learning_rate", "workers"}, exclude_none=True)
        for key in sorted(settings.keys() - kind.model_fields.keys()):
            raise AggsparkError(f'[model] has {key}, which the {self.learner} learner lacks. Add learner = "trees".')
        return kind(**settings)

    @model_validator(mode="after")
    def _one_choice(self) -> Self:
        if self.releases and self.last:
            raise AggsparkError("[model] has both releases and last. Keep one.")
        return self


class Predict(Input):
    heading = "[predict]"

    output: str | None = None
    output_table: str | None = None
    column: str = "prediction"
    mode: Literal["overwrite", "append"] = "overwrite"

    @model_validator(mode="after")
    def _one_output(self) -> Self:
        if bool(self.output) == bool(self.output_table):
            raise AggsparkError("[predict] needs either output (a folder) or output_table. Give one.")
        return self


class Evaluate(Input):
    heading = "[evaluate]"

    release: str | None = None
    label: Label | None = None


class PlanSection(Section):
    heading = "[plan]"

    epsilon: float | None = None
    delta: float | None = None
    min_size: int | None = None
    label_mean: float | None = None
    label_std: float | None = None


class ReportSection(Section):
    heading = "[report]"

    path: str = "report.html"


class Mlflow(Section):
    heading = "[mlflow]"

    experiment: str | None = None
    tracking_uri: str | None = None


class Job(Section):
    heading = "The job file"

    input: MainInput | None = None
    label: Label | None = None
    features: Features | None = None
    bagging: dict[str, Any] | None = None
    privacy: Privacy | Literal["none"] | None = None
    reports: tuple[ReportInput, ...] = ()
    release: ReleaseSection = ReleaseSection()
    model: ModelSection = ModelSection()
    predict: Predict | None = None
    evaluate: Evaluate | None = None
    plan: PlanSection = PlanSection()
    report: ReportSection | None = None
    mlflow: Mlflow | None = None
    spark: dict[str, bool | str] = Field(default_factory=dict)
    """Settings for a local session."""

    @field_validator("bagging")
    @classmethod
    def _known_strategy(cls, settings: dict[str, Any]) -> dict[str, Any]:
        if "by_model" not in settings:  # That model may be the one that an earlier step is about to save.
            _bagging(settings | {"guide": None} if isinstance(settings.get("guide"), str) else settings)
        return settings

    def strategy(self) -> Bagging | None:
        if self.bagging is None:
            return None
        path = self.bagging.get("guide")
        return _bagging(self.bagging | {"guide": self._guide(path)} if isinstance(path, str) else self.bagging)

    def _guide(self, path: str) -> Model | None:
        """On its first day, a job has not yet saved the model that guides the next."""
        if is_stored(path):
            return Model.load(path)
        if path != self.model.path:
            message = (
                f'There is no guide at "{path}" yet, so the bags follow a pilot. If there should be, check the path.'
            )
            warnings.warn(message, AggsparkWarning, stacklevel=1)
        return None


def _bagging(section: dict[str, Any]) -> Bagging:
    settings = dict(section)
    if "strategy" not in settings:
        for key in (key for key in settings if key not in KMeansBags.model_fields):
            raise AggsparkError(
                f'[bagging] has no setting "{key}". {suggestion(key, ["strategy", *KMeansBags.model_fields])}'
            )
    name = str(settings.pop("strategy", "kmeans"))
    if name not in STRATEGIES:
        raise AggsparkError(f'There is no bagging strategy "{name}". {suggestion(name, STRATEGIES)}')
    if name == "sorted" and "by_model" in settings:
        settings["by"] = Model.load(settings.pop("by_model"))
    return STRATEGIES[name](**settings)
