"""`publish`: labelled rows become a release."""

import logging
import warnings
from dataclasses import replace
from typing import get_args

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from aggspark.bagging.group import GroupBags
from aggspark.bagging.keys import id_dtype
from aggspark.bagging.label import LabelBags
from aggspark.bagging.prepared import Preparation, PreparedRows
from aggspark.bagging.random import RandomBags
from aggspark.bagging.strategy import Bagging
from aggspark.core.errors import AggsparkError, AggsparkWarning
from aggspark.core.frames import require_frame
from aggspark.features.columns import FeatureList, Label
from aggspark.features.selection import choose_features, refuse_label_among
from aggspark.privacy.mechanisms import secret_token
from aggspark.privacy.terms import Privacy
from aggspark.releases.draws import Draw, Recipe, bag_labels, bags_recipe
from aggspark.releases.given_bags import draw_given_bags
from aggspark.releases.manifest import Aggregate, Description, Members, Settings, check_choice, check_members
from aggspark.releases.protocol import publish_once
from aggspark.releases.release import Release
from aggspark.releases.store import Store, tables_of
from aggspark.releases.whole_table import operator_recipe, rados_recipe

log = logging.getLogger(__name__)


def publish(
    df: DataFrame,
    *,
    store: Store,
    name: str,
    label: Label | str,
    privacy: Privacy | None,
    features: FeatureList = None,
    bagging: Bagging | None = None,
    id: str | None = None,
    aggregate: Aggregate = "mean",
    members: Members = "features",
) -> Release:
    """Bag the rows, aggregate their labels, add noise, and store the result under `name`.

    `privacy=None` states that no formal privacy is wanted. `features` defaults to every column but the label, the
    id and the privacy unit. `aggregate` is a bag's `"mean"` label or one secret `"sample"` from it, or, without
    bagging, the table's `"mean_operator"` or `"rados"`. `members` publishes the rows' `"features"`, only their
    `"ids"`, or `"none"`. The same name and settings again return the stored release.
    """
    require_frame(df, "The input")
    label = Label.of(label)
    _check_choices(label, privacy, bagging, id, aggregate, members)
    unit = privacy.unit if privacy else None
    chosen, guessed = choose_features(df, features, [label.column, id, unit])
    refuse_label_among(label, chosen.columns(), "among the features")
    refuse_label_among(label, bagging.columns() if bagging else [], "what the bags are grouped or sorted by")
    refuse_label_among(label, [id, unit], "the id or the privacy unit")
    settings = Settings(
        label=label,
        features=chosen,
        id=id,
        bagging=bagging.settings() if bagging else None,
        aggregate=aggregate,
        members=members,
        privacy=privacy,
    )
    if bagging and (leak := bagging.leak(privacy is not None, members != "none")):
        warnings.warn(leak, AggsparkWarning, stacklevel=2)
    preparation = Preparation(
        chosen,
        guessed,
        bagging or RandomBags(min_size=1),
        id,
        label,
        sample_labels=isinstance(bagging, LabelBags) and privacy is None,
        unit=(unit, privacy.max_rows_per_unit or 1) if privacy and unit else None,
        secret=secret_token() if privacy else "",
    )

    def prepare() -> Draw:
        log.info("Checking and sampling the input")
        draw = _draw(preparation.apply(df), settings, bagging)
        if members == "none" and not draw.description.encoding.has_centroids:
            message = 'Features this wide have no centroids, so with members="none" nothing can be fitted to them.'
            warnings.warn(f"{message} Publish the members too.", AggsparkWarning, stacklevel=4)
        if absent := draw.description.encoding.absent:
            first = draw.description.encoding.feature_names()[absent[0]]
            message = f'Feature "{first}" has no values in a sample of the rows, so a fit will learn nothing of it.'
            warnings.warn(f"{message} Check the input.", AggsparkWarning, stacklevel=4)
        return replace(draw, description=draw.description.model_copy(update={"id_dtype": id_dtype(df, id)}))

    return publish_once(tables_of(store), name, settings, prepare)


def recipe_for(prepared: PreparedRows, settings: Settings, bagging: Bagging | None) -> Recipe:
    if settings.aggregate == "rados":
        return rados_recipe(prepared, settings)
    return bags_recipe(prepared, settings, bagging) if bagging else operator_recipe(prepared, settings)


def _draw(prepared: PreparedRows, settings: Settings, bagging: Bagging | None) -> Draw:
    exact_rados = settings.aggregate == "rados" and settings.privacy is None
    if exact_rados and not prepared.rows.where(~F.col("label").isin(0.0, 1.0)).isEmpty():
        raise AggsparkError("Rados need a label of 0 or 1. Name the value that counts as 1 with Label(positive=…).")
    if isinstance(bagging, GroupBags):
        mechanism = bag_labels(settings, bagging.min_size)
        blobs = draw_given_bags(prepared, bagging.with_bags(prepared.rows), prepared.count, settings.members, mechanism)
        return Draw(blobs, Description(encoding=prepared.encoding), prepared.count)
    return recipe_for(prepared, settings, bagging).draw(prepared)


def _check_choices(
    label: Label, privacy: object, bagging: object, id: str | None, aggregate: str, members: str
) -> None:
    check_choice("aggregate", aggregate, get_args(Aggregate))
    check_members(members, id)
    if aggregate in ("mean", "sample"):
        Bagging.require(bagging)
    elif bagging is not None:
        raise AggsparkError(f'aggregate="{aggregate}" sums over the whole table. Leave out the bagging.')
    if privacy is not None and not isinstance(privacy, Privacy):
        raise AggsparkError(f"privacy must be Privacy(epsilon=…), or None for no formal privacy, not {privacy!r:.60}.")
    if privacy and label.bounds is None:
        raise AggsparkError(
            f'Privacy needs bounds for the label "{label.column}", and they must not come from the data. '
            "Give them, as in Label(column, bounds=(0, 1))."
        )
    if aggregate == "rados" and label.bounds not in (None, (0, 1)):
        raise AggsparkError("Rados need a label of 0 or 1. Give it bounds (0, 1), or use Label(positive=…).")
