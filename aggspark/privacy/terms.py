"""What a user asks for: the privacy of one release, and the budget of a store."""

from typing import Literal, Self

from pydantic import Field, model_validator

from aggspark.core.errors import AggsparkError
from aggspark.core.spec import Spec


class Privacy(Spec):
    """(ε, δ) label differential privacy for one release.

    `scope` names a set of labels that no other scope shares, such as a day. With `unit`, a user column, the
    promise covers all the labels of one user, of whose rows at most `max_rows_per_unit` are kept.
    """

    positional = ("epsilon", "delta", "mechanism")

    epsilon: float = Field(gt=0)
    delta: float = Field(default=0.0, ge=0, lt=1)
    mechanism: Literal["laplace", "gaussian"] = "laplace"
    scope: str = Field(default="default", min_length=1)
    unit: str | None = None
    max_rows_per_unit: int | None = Field(default=None, ge=1)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.mechanism == "gaussian" and self.delta == 0:
            raise AggsparkError("Gaussian noise needs a delta above 0. Set one, such as delta=1e-6, or use Laplace.")
        if (self.unit is None) != (self.max_rows_per_unit is None):
            raise AggsparkError("User-level privacy needs both unit and max_rows_per_unit. Set both or neither.")
        return self

    @property
    def spent_delta(self) -> float:
        """The δ that the mechanism uses: Laplace noise needs none."""
        return self.delta if self.mechanism == "gaussian" else 0.0


class Budget(Spec):
    """The total ε and δ that a store's releases may spend in each scope.

    `total` caps ε summed over all scopes, which is what a person who is in every one of them can lose.
    """

    positional = ("epsilon", "delta")

    epsilon: float = Field(gt=0)
    delta: float = Field(default=0.0, ge=0, lt=1)
    total: float | None = Field(default=None, gt=0)
