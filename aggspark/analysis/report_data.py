"""What a report reads from a release's tables. The driver gets a few counts and a bounded sample of the bags."""

import numpy as np
import pandas as pd
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from aggspark.analysis.evaluation import bag_predictions
from aggspark.fitting.data.combining import shortcoming
from aggspark.fitting.model import Model
from aggspark.releases.release import Release

MAX_BAGS = 1000
MAX_BARS = 12


def bag_sizes(release: Release) -> pd.DataFrame:
    """`low, high, bags`: the number of bags in each range of sizes, empty ranges included."""
    facts = release._facts
    smallest, stop = facts.smallest_bag, facts.largest_bag + 1
    if stop - smallest == 1:
        return pd.DataFrame({"low": [smallest], "high": [smallest], "bags": [facts.bags]})
    if stop <= max(4 * smallest, smallest + MAX_BARS):
        lows = np.arange(smallest, stop, -(-(stop - smallest) // MAX_BARS))
    else:
        lows = np.unique(np.rint(np.geomspace(smallest, stop, MAX_BARS, endpoint=False)).astype(np.int64))
    highs = np.append(lows[1:], stop) - 1
    ranges = zip(lows.tolist(), highs.tolist(), strict=True)
    counts = release.bags.agg(*(F.count_if(F.col("size").between(low, high)) for low, high in ranges)).collect()[0]
    return pd.DataFrame({"low": lows, "high": highs, "bags": list(counts)})


def sampled_bags(release: Release, model: Model, rows: DataFrame | None) -> tuple[pd.DataFrame | None, str]:
    """`prediction, label, size, noise_variance` for some of the bags, and a sentence about them or their absence."""
    facts = release._facts
    if not facts.encoding.has_centroids and not release._has_rows(rows):
        remedy = " Pass the members' features as rows to see this chart." if facts.members == "ids" else ""
        return None, f"This release has neither centroids nor its members' features to predict from.{remedy}"
    if fault := shortcoming(facts.encoding, model._encoding):
        return None, f"This release {fault}, so the model cannot predict its bags."
    bags = bag_predictions(model, release, rows).orderBy(F.xxhash64("bag_id")).limit(MAX_BAGS)
    note = (
        f"All {facts.bags:,} bags." if facts.bags <= MAX_BAGS else f"A sample of {MAX_BAGS:,} of {facts.bags:,} bags."
    )
    if model._fitted.family != "gaussian" and not release._has_rows(rows):
        note += " Without the members' features, predictions are made at the centroids, which is approximate."
    return bags.toArrow().to_pandas(), note
