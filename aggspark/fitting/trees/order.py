"""What the driver sends to the boosting workers, and what it gets back."""

from dataclasses import dataclass

from aggspark.fitting.objective.families import Family
from aggspark.fitting.trees.binning import Binning
from aggspark.models.forest import Forest


@dataclass(frozen=True)
class Order:
    """A setting that is None is for the workers to choose."""

    family: Family
    binning: Binning
    mean_label: float
    overdispersion: float
    rows: int
    bags: int
    can_hold_out: bool
    """Whether some bags can be predicted from the others."""
    by_row: bool
    depth: int | None
    rounds: int | None
    learning_rate: float | None
    l2: float | None


@dataclass(frozen=True)
class Grown:
    forest: Forest
    signal: bool = True
    overfitted: bool = False
    """Whether the given rounds were worse than the constant on the held-out labels."""
    limited: bool = False
    """Whether it was still improving when the rounds ran out."""
    on_all_bags: bool = True
