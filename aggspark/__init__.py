"""Learn row-level models from private aggregate labels. This module is the whole public API."""

from importlib import import_module
from typing import TYPE_CHECKING

from aggspark.core.extras import NO_SPARK, has_spark

# Names are imported on first use. Spark's workers import this package too, and need little of it.
_HOMES = {
    "evaluate": "analysis.evaluation",
    "plan": "analysis.plan",
    "choose_bounds": "releases.bounds",
    "Tweedie": "fitting.objective.families",
    "SameBags": "releases.same_bags",
    "compare": "analysis.comparison",
    "local_session": "app.session",
    "log_to_mlflow": "app.tracking",
    "assign_bags": "bagging.assign",
    "GroupBags": "bagging.group",
    "KMeansBags": "bagging.kmeans",
    "LabelBags": "bagging.label",
    "ProjectionBags": "bagging.projection",
    "RandomBags": "bagging.random",
    "SortedBags": "bagging.sorted",
    "AggsparkError": "core.errors",
    "AggsparkWarning": "core.errors",
    "Features": "features.columns",
    "Label": "features.columns",
    "BagEstimator": "fitting.estimator",
    "fit": "fitting.fit",
    "Model": "models.model",
    "AMM": "fitting.glm.proportions.options",
    "LMM": "fitting.glm.proportions.options",
    "InvCal": "fitting.glm.proportions.options",
    "ProportionSVM": "fitting.glm.proportions.options",
    "RadoBoost": "fitting.glm.proportions.options",
    "Trees": "fitting.trees.learner",
    "GuidedBags": "guidance.bags",
    "Budget": "privacy.terms",
    "Privacy": "privacy.terms",
    "import_aggregates": "releases.imports",
    "publish": "releases.publish",
    "Release": "releases.release",
    "Report": "releases.reports",
    "Store": "releases.store",
}

if TYPE_CHECKING:
    from aggspark.analysis.comparison import compare
    from aggspark.analysis.evaluation import evaluate
    from aggspark.analysis.plan import plan
    from aggspark.app.session import local_session
    from aggspark.app.tracking import log_to_mlflow
    from aggspark.bagging.assign import assign_bags
    from aggspark.bagging.group import GroupBags
    from aggspark.bagging.kmeans import KMeansBags
    from aggspark.bagging.label import LabelBags
    from aggspark.bagging.projection import ProjectionBags
    from aggspark.bagging.random import RandomBags
    from aggspark.bagging.sorted import SortedBags
    from aggspark.core.errors import AggsparkError, AggsparkWarning
    from aggspark.features.columns import Features, Label
    from aggspark.fitting.estimator import BagEstimator
    from aggspark.fitting.fit import fit
    from aggspark.fitting.glm.proportions.options import AMM, LMM, InvCal, ProportionSVM, RadoBoost
    from aggspark.fitting.objective.families import Tweedie
    from aggspark.fitting.trees.learner import Trees
    from aggspark.guidance.bags import GuidedBags
    from aggspark.models.model import Model
    from aggspark.privacy.terms import Budget, Privacy
    from aggspark.releases.bounds import choose_bounds
    from aggspark.releases.imports import import_aggregates
    from aggspark.releases.publish import publish
    from aggspark.releases.release import Release
    from aggspark.releases.reports import Report
    from aggspark.releases.same_bags import SameBags
    from aggspark.releases.store import Store
else:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'aggspark' has no attribute {name!r}")
        try:
            return getattr(import_module(f"aggspark.{_HOMES[name]}"), name)
        except ImportError:
            if has_spark():
                raise
            raise ImportError(f"aggspark.{name} {NO_SPARK}") from None

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


__all__ = [
    "AMM",
    "LMM",
    "AggsparkError",
    "AggsparkWarning",
    "BagEstimator",
    "Budget",
    "Features",
    "GroupBags",
    "GuidedBags",
    "InvCal",
    "KMeansBags",
    "Label",
    "LabelBags",
    "Model",
    "Privacy",
    "ProjectionBags",
    "ProportionSVM",
    "RadoBoost",
    "RandomBags",
    "Release",
    "Report",
    "SameBags",
    "SortedBags",
    "Store",
    "Trees",
    "Tweedie",
    "assign_bags",
    "choose_bounds",
    "compare",
    "evaluate",
    "fit",
    "import_aggregates",
    "local_session",
    "log_to_mlflow",
    "plan",
    "publish",
]
