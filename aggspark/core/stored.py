"""What stored things share: JSON records, and format versions."""

from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict, SerializerFunctionWrapHandler, model_serializer

from aggspark.core.errors import AggsparkError


class Stored(BaseModel):
    """A frozen record that is kept as JSON."""

    model_config = ConfigDict(frozen=True, ser_json_inf_nan="constants")


class Extended(BaseModel):
    """A record that has gained fields since version 1. While they are unset, it is written as version 1 wrote it."""

    added: ClassVar[tuple[str, ...]]

    @model_serializer(mode="wrap")
    def _without_unset(self, serialise: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {name: value for name, value in serialise(self).items() if value or name not in self.added}

    def __setstate__(self, state: dict[Any, Any]) -> None:
        """An old pickle lacks them."""
        unset = {name: type(self).model_fields[name].default for name in self.added}
        super().__setstate__({**state, "__dict__": unset | state["__dict__"]})


def check_format(what: str, version: object, supported: int) -> None:
    """Refuse a stored thing that is newer than this code."""
    if not isinstance(version, int) or version < 1:
        raise AggsparkError(f"{what} is damaged: it has no format version. Restore it from a backup.")
    if version > supported:
        raise AggsparkError(
            f"{what} has format version {version}, which is newer than this aggspark reads ({supported}). "
            "Upgrade aggspark."
        )
