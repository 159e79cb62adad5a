"""Scores a stored model where there is no pyspark, XGBoost or Java.

python tests/slow/server.py tests/fixtures/v1
"""

import json
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

import aggspark as ag

if __name__ == "__main__":
    assert not (find_spec("pyspark") or find_spec("xgboost") or shutil.which("java"))
    expected = json.loads(Path(sys.argv[1], "expected.json").read_text())
    models = expected["predictions"]
    for name, predictions in (models if isinstance(models, dict) else {"model": models}).items():
        ag.Model.load(Path(sys.argv[1], name)).save("copy")
        model = ag.Model.load("copy")
        for rows in (pd.DataFrame(expected["rows"]), pa.table(expected["rows"])):
            np.testing.assert_allclose(model.predict(rows), predictions, rtol=1e-6)
        model.to_onnx("model.onnx")
        assert "predicts" in model.summary() and Path("model.onnx").stat().st_size
    print("served")
