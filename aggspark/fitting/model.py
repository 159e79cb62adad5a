"""Where models that version 1 pickled look for their classes."""

from typing import Any

from aggspark.models import fitted
from aggspark.models.model import Model

__all__ = ["Fitted", "Model"]


class Fitted(fitted.Fitted):
    def __setstate__(self, state: dict[Any, Any]) -> None:
        super().__setstate__(fitted.Fitted.from_record(state["__dict__"]).__getstate__())
