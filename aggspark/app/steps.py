"""The steps of a job. Each does its work through the public API and adds to a summary that a person can read."""

import logging
import re
import warnings
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from pyspark.sql import SparkSession
from pyspark.sql import types as T

from aggspark.analysis.evaluation import evaluate
from aggspark.analysis.plan import plan
from aggspark.analysis.report import render_report
from aggspark.app.inputs import open_input
from aggspark.app.job import Evaluate, Job, ReportSection
from aggspark.app.job_inputs import JobInputs, needed
from aggspark.app.serving import check_paths, put_in_service
from aggspark.app.tracking import log_to_mlflow, select_experiment
from aggspark.app.window import Window
from aggspark.core.display import facts_text
from aggspark.core.errors import AggsparkError, AggsparkWarning
from aggspark.core.frames import column
from aggspark.core.locations import catalog_name, local_path
from aggspark.features.columns import FeatureList
from aggspark.features.selection import choose_features
from aggspark.fitting.checks import check_bounds
from aggspark.fitting.fit import checked_task, fit
from aggspark.fitting.learner import Layout
from aggspark.models.model import Model, fitted_of
from aggspark.privacy.terms import Privacy
from aggspark.releases.imports import Report, import_aggregates
from aggspark.releases.manifest import fitted_as
from aggspark.releases.publish import publish
from aggspark.releases.release import Release, contents_of
from aggspark.releases.store import Store, tables_of

log = logging.getLogger(__name__)


class Steps:
    """One run of a job."""

    def __init__(self, spark: SparkSession, job: Job) -> None:
        self.spark, self.job, self.inputs = spark, job, JobInputs(spark, job)
        self.summary: list[str] = []
        self.metrics: dict[str, float] = {}

    def run(self) -> None:
        job = self.job
        # A release cannot be taken back, so what is wrong with the later steps should show first.
        spec = job.model
        learner, task = checked_task(
            spec.chosen_learner(), spec.family, spec.method, spec.l2, spec.intercept, spec.decay
        )
        check_paths(spec)
        if job.label and not job.reports and not spec.releases:
            strategy, private = (job.bagging or {}).get("strategy"), isinstance(job.privacy, Privacy)
            learner.check(task, Layout(fitted_as(job.release.aggregate), job.release.members, strategy, private))
            check_bounds(job.label, needed(job.release.name, "release.name"), task.family)
        if job.mlflow:
            select_experiment(job.mlflow)
        self.import_reports() if job.reports else self.publish()
        self._fit()
        for wanted, step in ((job.predict, self.predict), (job.evaluate, self.evaluate), (job.report, self.report)):
            if wanted:
                step()
        self._track()

    def publish(self) -> None:
        job, label = self.job, needed(self.job.label, "a [label] section")
        privacy = needed(job.privacy, 'a [privacy] section, or privacy = "none" at the top,')
        if job.release.aggregate in ("mean", "sample"):
            needed(job.bagging, "a [bagging] section")
        where = job.input.where if job.input else None
        if where and privacy != "none" and re.search(rf"\b{re.escape(label.column)}\b", where, re.IGNORECASE):
            message = (
                "The input is filtered on the label. Which rows are present is public, and privacy does not cover it."
            )
            warnings.warn(message, AggsparkWarning, stacklevel=1)
        name, bagging, rows = needed(job.release.name, "release.name"), job.strategy(), self.inputs.without_dropped()
        self.release = publish(
            rows,
            store=self.store,
            name=name,
            id=self.inputs.id,
            label=label,
            features=job.features,
            bagging=bagging,
            aggregate=job.release.aggregate,  # type: ignore[arg-type]
            members=job.release.members,  # type: ignore[arg-type]
            privacy=privacy if isinstance(privacy, Privacy) else None,
        )
        self._summarise_release()

    def import_reports(self) -> None:
        job, reports = self.job, []
        for spec in needed(job.reports or None, "a [[reports]] section"):
            settings = spec.model_dump(include={"keys", "label_sum", "proportion", "count", "noise_std"})
            reports.append(Report(df=open_input(self.spark, spec).df, **settings))
        self.release = import_aggregates(
            reports,
            self.inputs.without_dropped().drop(*([job.label.column] if job.label else [])),
            store=self.store,
            name=needed(job.release.name, "release.name"),
            features=job.features,
            id=self.inputs.id,
            members=job.release.members,  # type: ignore[arg-type]
        )
        self._summarise_release()

    def fit(self) -> None:
        if self.job.mlflow:
            select_experiment(self.job.mlflow)
        self._fit()
        self._track()

    def predict(self) -> None:
        spec = needed(self.job.predict, "a [predict] section")
        model, source = self.model.copy().setPredictionCol(spec.column), spec.like(self.job.input)
        output = (
            str(local_path(spec.output) or spec.output)
            if spec.output
            else catalog_name(spec.output_table or "", "table")
        )
        for other in filter(None, (source, self.job.input)):
            if output in (other.table, other.path and str(local_path(other.path) or other.path)):
                raise AggsparkError(f'Writing predictions to "{output}" would replace an input. Choose another output.')
        if (self.job.release.store or self.job.release.schema_name) and tables_of(self.store).contains(output):
            raise AggsparkError(f'"{output}" is inside the store, which holds releases only. Choose another output.')
        log.info("Scoring rows")
        fitted = fitted_of(model)
        scored = model.transform(self.inputs.other(spec, fitted.encoding).df.drop(fitted.label.column))
        for field in scored.schema.fields:
            if isinstance(field.dataType, T.NullType):  # Delta has no void type.
                scored = scored.withColumn(field.name, column(field.name).cast("double"))
        writer = scored.write.format("delta").mode(spec.mode).option("overwriteSchema", spec.mode == "overwrite")
        if any(re.search(r"[ ,;{}()=\n\t]", name) for name in scored.columns):
            writer = writer.option("delta.columnMapping.mode", "name")
        writer.save(output) if spec.output else writer.saveAsTable(output)
        self._say("Predictions", [("written to", f'{spec.output or output} (Delta), in the column "{spec.column}"')])

    def evaluate(self) -> None:
        spec, model = self.job.evaluate or Evaluate(), self.model
        log.info("Evaluating")
        if spec.release:
            release = self.store.open(spec.release)
            self.metrics, on = (
                evaluate(model, release, rows=self.inputs.members_of([release])),
                f'release "{spec.release}"',
            )
        else:
            opened = self.inputs.other(spec, fitted_of(model).encoding)
            if self.job.mlflow and isinstance(self.job.privacy, Privacy):
                message = "Metrics from labelled rows are not private. Keep the MLflow run with the label's owner."
                warnings.warn(message, AggsparkWarning, stacklevel=1)
            self.metrics, on = evaluate(model, opened.df, spec.label or self.job.label), opened.description
        shown = [
            (name, f"{value:,}" if isinstance(value, int) else f"{value:.5g}") for name, value in self.metrics.items()
        ]
        self._say("Evaluation", [("on", on), *shown])

    def plan(self) -> None:
        job, privacy = self.job, self.job.privacy if isinstance(self.job.privacy, Privacy) else None
        epsilon = job.plan.epsilon if job.plan.epsilon is not None else privacy.epsilon if privacy else None
        min_size = job.plan.min_size if job.plan.min_size is not None else (job.bagging or {}).get("min_size")
        rows, id = self.inputs.without_dropped(), self.inputs.id
        features: FeatureList = job.features
        if not (job.features and job.features.columns()):
            others = [needed(job.label, "[features] or a [label]").column, id, privacy.unit if privacy else None]
            features, _ = choose_features(rows, job.features, others)
        log.info("Planning")
        ranking = plan(
            rows,
            features,
            family=job.model.family,
            epsilon=needed(epsilon, "privacy.epsilon or plan.epsilon"),
            min_size=int(needed(min_size, "bagging.min_size or plan.min_size")),
            bounds=job.label.bounds if job.label else None,
            delta=job.plan.delta if job.plan.delta is not None else privacy.delta if privacy else 0.0,
            label_mean=job.plan.label_mean,
            label_std=job.plan.label_std,
            id=id,
            learner=job.model.learner,
            unit=privacy.unit if privacy else None,
        )
        self.summary.append(repr(ranking))

    def report(self) -> None:
        path = Path((self.job.report or ReportSection()).path)
        model, release = self.model, self.release
        log.info("Drawing the report")
        page = render_report(self.store, release, model, self.inputs.members_of([release]))
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(page, encoding="utf-8")
        except OSError as error:
            raise AggsparkError(f'Cannot write "{path}": {error.strerror}. Choose another report.path.') from None
        self._say("Report", [("written to", path)])

    def ledger(self) -> None:
        history = tables_of(self.store).ledger.history()
        budget = history.budget
        limit = f"ε = {budget.epsilon:g}, δ = {budget.delta:g} in each scope" if budget else "none"
        self._say(f"Ledger of {tables_of(self.store).address}", [("budget", limit), ("charges", len(history.charges))])
        for scope in dict.fromkeys(entry.scope or "" for entry in history.charges):
            amounts = [(f'"{e.name}"', (e.epsilon, e.delta)) for e in history.charges if e.scope == scope]
            totals = [("spent", history.spent(scope)), ("remaining", history.remaining(scope))]
            self._say(
                f'Scope "{scope}"',
                [(n, f"ε = {float(a[0] or 0):g}, δ = {float(a[1] or 0):g}") for n, a in (*amounts, *totals) if a],
            )

    @cached_property
    def store(self) -> Store:
        spec = self.job.release
        needed(spec.store or spec.schema_name, "release.store or release.schema")
        store = Store(self.spark, spec.store, spec.schema_name, spec.work)
        tables_of(store).pending_budget = spec.budget
        return store

    @cached_property
    def release(self) -> Release:
        return self.store.open(needed(self.job.release.name, "release.name"))

    @cached_property
    def model(self) -> Model:
        return Model.load(needed(self.job.model.path, "model.path"))

    def _fit(self) -> None:
        spec, learner = self.job.model, self.job.model.chosen_learner()
        check_paths(spec)
        window = Window(self.store, self.job.release.name, spec.last) if spec.last else None
        releases = window.releases if window else [self.store.open(name) for name in spec.releases] or [self.release]
        log.info("Fitting")
        rows = self.inputs.members_of(releases)
        self.model = fit(releases, spec.family, spec.method, spec.l2, spec.intercept, rows, spec.decay, learner)
        self.summary.append(self.model.summary())
        if said := put_in_service(self.model, spec, window.later if window else ()):
            self.summary.append("\n".join(f"  {line}" for line in said))

    def _track(self) -> None:
        if self.job.mlflow:
            self._say("MLflow", [("run", log_to_mlflow(self.model, self.metrics))])

    def _summarise_release(self) -> None:
        release = self.release
        stored = "already published, so reused, in" if release.reused else "written to"
        facts = [
            ("input", self.inputs.main.description),
            *contents_of(release).describe(),
            ("store", f"{stored} {tables_of(self.store).address}"),
        ]
        self._say(f'Release "{release.name}"', facts)

    def _say(self, title: str, facts: Iterable[tuple[str, object]]) -> None:
        self.summary.append(facts_text(title, facts))
