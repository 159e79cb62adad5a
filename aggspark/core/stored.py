"""What stored things share: JSON records, and format versions."""

from pydantic import BaseModel, ConfigDict

from aggspark.core.errors import AggsparkError


class Stored(BaseModel):
    """A frozen record that is kept as JSON."""

    model_config = ConfigDict(frozen=True, ser_json_inf_nan="constants")


def check_format(what: str, version: object, supported: int) -> None:
    """Refuse a stored thing that is newer than this code."""
    if not isinstance(version, int) or version < 1:
        raise AggsparkError(f"{what} is damaged: it has no format version. Restore it from a backup.")
    if version > supported:
        raise AggsparkError(
            f"{what} has format version {version}, which is newer than this aggspark reads ({supported}). "
            "Upgrade aggspark."
        )
