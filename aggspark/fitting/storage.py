"""Models and estimators as one line of JSON, in the place where `pyspark.ml` pipelines look for a stage."""

import json
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, TypeVar

import pyarrow as pa
import pyspark
from pyspark.errors import AnalysisException
from pyspark.ml.param import Params
from pyspark.ml.util import MLWriter
from pyspark.sql import SparkSession

from aggspark.core.errors import AggsparkError
from aggspark.core.tables import check_format, literal_path, local_path

FORMAT_VERSION = 1

_FILE = "part-00000.json"
_MARK = '"class": "aggspark.'

Stage = TypeVar("Stage", bound=Params)


class StageWriter(MLWriter):
    def __init__(self, stage: Params, **content: Any) -> None:
        super().__init__()
        self._stage, self._content = stage, content

    def save(self, path: str) -> None:
        _write_stage(self._stage, path, self.shouldOverwrite, **self._content)


def _write_stage(stage: Params, path: str, overwrite: bool, **content: Any) -> None:
    """A local file is replaced in one step, so a reader never sees half a model. Nothing else is deleted."""
    text = json.dumps(
        {
            "class": f"aggspark.{type(stage).__name__}",
            "uid": stage.uid,
            "sparkVersion": pyspark.__version__,
            "paramMap": {param.name: value for param, value in stage.extractParamMap().items()},
            "format_version": FORMAT_VERSION,
            **content,
        }
    )
    folder = local_path(path)
    if folder is None:
        if (held := _first_line(path)) is not None:
            _refuse_to_replace(path, _MARK in held, overwrite)
        frame = SparkSession.active().createDataFrame(pa.table({"value": [text]})).coalesce(1)
        frame.write.mode("overwrite" if overwrite else "error").text(f"{path}/metadata")
        return
    target = _local_file(folder)
    if any(target.parent.glob("*")):
        ours = target.exists() and (target.name == _FILE or _MARK.encode() in target.read_bytes())
        _refuse_to_replace(path, ours, overwrite)
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder, prefix=".") as scratch:
            Path(scratch, _FILE).write_text(text, encoding="utf-8")
            Path(scratch, _FILE).replace(target)
    except OSError as error:
        raise AggsparkError(f'Cannot write to "{path}": {error.strerror}. Choose another folder.') from None


def _local_file(folder: Path) -> Path:
    """A copy of a stage that was saved at a URI has the file name that Spark gave it."""
    return max((folder / "metadata").glob("part-*"), default=folder / "metadata" / _FILE)


def _refuse_to_replace(path: str, ours: bool, overwrite: bool) -> None:
    if not ours:
        raise AggsparkError(f'"{path}" holds something other than an aggspark model. Choose another path.')
    if not overwrite:
        raise AggsparkError(f'"{path}" already holds a model. Choose another path, or use write().overwrite().')


def _first_line(uri: str) -> str | None:
    """Of the metadata at a URI, if there is any."""
    try:
        files = SparkSession.active().read.option("recursiveFileLookup", True).text(literal_path(f"{uri}/metadata"))
        return next((row[0] for row in files.head(1)), None)
    except AnalysisException:
        return None


def read_stage(path: str, kind: Literal["model", "estimator"]) -> dict[str, Any]:
    folder, text = local_path(path), None
    with suppress(OSError):
        text = _local_file(folder).read_bytes() if folder else _first_line(path)
    if text is None:
        raise AggsparkError(f'There is no {kind} at "{path}". Check the path, or fit and save one first.')
    try:
        stored = json.loads(text)
    except ValueError:
        raise damaged(kind, path) from None
    if not isinstance(stored, dict) or not {"uid", "paramMap"} <= stored.keys():
        raise damaged(kind, path)
    other = "aggspark.BagEstimator" if kind == "model" else "aggspark.Model"
    if (found := str(stored.get("class"))) == other or not found.startswith("aggspark."):
        raise AggsparkError(
            f'"{path}" holds no aggspark {kind}, but an object of the class {found:.80}. Load it as that.'
        )
    check_format(f'The {kind} at "{path}"', stored.get("format_version"), FORMAT_VERSION)
    return stored


def restored(stage: Stage, stored: dict[str, Any]) -> Stage:
    return stage._resetUid(stored["uid"])._set(**stored["paramMap"])


def damaged(kind: str, path: str) -> AggsparkError:
    return AggsparkError(f'The {kind} at "{path}" is damaged. Restore it from a backup, or make it again.')
