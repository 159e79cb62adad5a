"""Putting a job's model where it is served from, unless a better one is there."""

from collections.abc import Collection
from contextlib import suppress

from aggspark.app.job import ModelSection
from aggspark.core.errors import AggsparkError
from aggspark.core.files import local_file
from aggspark.models.fitted import Fitted
from aggspark.models.model import Model, fitted_of


def check_paths(spec: ModelSection) -> None:
    if spec.onnx and local_file(spec.onnx, "An ONNX file").is_dir():
        raise AggsparkError(f'model.onnx, "{spec.onnx}", is a folder. Name a file, such as "{spec.onnx}/model.onnx".')


def put_in_service(model: Model, spec: ModelSection, later: Collection[str]) -> list[str]:
    """Says what it did. `later` names releases whose model is newer. Raises rather than replace a sound model."""
    saved = _saved(spec.path)
    if saved and set(later).intersection(saved.releases):
        return [f"The model is not saved, since {spec.path} holds one of later releases"]
    # Without a saved model beside it, nothing says whether an ONNX file is sound.
    guarded = saved.sound if saved else bool(spec.onnx and local_file(spec.onnx, "An ONNX file").exists())
    if guarded and not fitted_of(model).sound:
        raise AggsparkError(
            f'The new model is unreliable, as the warning says, so the one at "{spec.path if saved else spec.onnx}" is '
            "kept. Follow that warning, or choose another path."
        )
    said = []
    if spec.path:
        model.save(spec.path)
        said.append(f"The model is saved at {spec.path}")
    if spec.onnx:
        model.to_onnx(spec.onnx)
        said.append(f"Its ONNX file is {spec.onnx}")
    return said


def _saved(path: str | None) -> Fitted | None:
    with suppress(AggsparkError):
        return fitted_of(Model.load(path)) if path else None
    return None
