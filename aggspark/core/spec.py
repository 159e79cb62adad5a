"""The base of the frozen specs that the Python API and job files share."""

from typing import TYPE_CHECKING, Annotated, Any, ClassVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from aggspark.core.errors import AggsparkError, checking_settings, suggestion

Columns = Annotated[tuple[str, ...], BeforeValidator(lambda value: (value,) if isinstance(value, str) else value)]
"""Column names. One bare name stands for a list of one."""


if TYPE_CHECKING:
    from pydantic._internal._model_construction import ModelMetaclass
else:
    ModelMetaclass = type(BaseModel)


class _SpecType(ModelMetaclass):
    def __dir__(cls) -> list[str]:
        """Keeps pydantic's hundred methods out of `help`."""
        return [name for name in super().__dir__() if not name.startswith("_") and name not in vars(BaseModel)]


class Spec(BaseModel, metaclass=_SpecType):
    """Immutable settings, checked when made. A bad setting raises `AggsparkError`."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, arbitrary_types_allowed=True)

    positional: ClassVar[tuple[str, ...]] = ()
    """The fields that may be given without their names, in order."""

    @checking_settings()
    def __init__(self, /, *args: Any, **settings: Any) -> None:
        cls = type(self)
        if len(args) > len(cls.positional) or settings.keys() & set(cls.positional[: len(args)]):
            raise AggsparkError(f"{cls.title()} got too many unnamed settings. Name each of them, once.")
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for key in sorted(settings.keys() - set(known)):
            raise AggsparkError(f'{cls.title()} has no setting "{key}". {suggestion(key, known)}')
        try:
            super().__init__(**dict(zip(cls.positional, args, strict=False)), **settings)
        except ValidationError as error:
            raise AggsparkError(_explain(cls.title(), error)) from None

    @classmethod
    def title(cls) -> str:
        """What messages call this spec."""
        return cls.__name__


def _explain(title: str, error: ValidationError) -> str:
    first = error.errors()[0]
    setting = first["loc"][0] if first["loc"] else "its settings"
    if first["type"] == "missing" and len(first["loc"]) == 1:
        return f'{title} needs the setting "{setting}". Add it.'
    return f"{title} cannot take {setting} = {first['input']!r:.80}. {first['msg'].removeprefix('Value error, ')}."
