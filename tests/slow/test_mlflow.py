"""MLflow as the extra installs it, in new processes with no settings of ours."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

V1 = Path(__file__).parents[1] / "fixtures/v1"
LOG = """
import json, sys, mlflow, aggspark as ag
logged = []
for uri in (None, "./mlruns"):
    mlflow.set_tracking_uri(uri)
    mlflow.set_experiment("daily")
    run = mlflow.get_run(ag.log_to_mlflow(ag.Model.load(sys.argv[1] + "/model"), {"auc": 0.75}))
    assert run.data.metrics == {"auc": 0.75} and run.data.params["learner"] == "linear"
    logged.append(run.info.artifact_uri + "/model")
print(json.dumps(logged))
"""
PREDICT = """
import json, sys, mlflow, pandas as pd, aggspark as ag
rows, logged = pd.DataFrame(json.load(open(sys.argv[1] + "/expected.json"))["rows"]), json.loads(sys.argv[2])
loaders = mlflow.pyfunc.load_model, ag.Model.load
print(json.dumps([load(uri).predict(rows).tolist() for uri in logged for load in loaders]))
"""


def test_a_logged_model_predicts_in_a_new_process(tmp_path):
    def run(script, *words):
        clean = {name: value for name, value in os.environ.items() if not name.startswith("MLFLOW")}
        command = [sys.executable, "-c", script, V1, *words]
        done = subprocess.run(
            command, cwd=tmp_path, env=clean | {"DO_NOT_TRACK": "true"}, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr[-2000:]
        return done.stdout.splitlines()[-1]

    expected = json.loads((V1 / "expected.json").read_text())["predictions"]
    np.testing.assert_allclose(json.loads(run(PREDICT, run(LOG))), [expected] * 4, rtol=1e-12)
