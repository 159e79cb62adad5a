"""What a command did: in words for a person, and as plain values for `--json`."""

import json
import math
from collections.abc import Iterable, Mapping
from typing import Any

from aggspark.core.display import facts_text
from aggspark.models.history import Verdict
from aggspark.models.model import Model, fitted_of
from aggspark.privacy.ledger import History
from aggspark.releases.release import Release, contents_of, is_from_this_input


class Outcome:
    def __init__(self) -> None:
        self.summary: list[str] = []
        self.values: dict[str, Any] = {"releases": [], "warnings": []}

    def say(self, title: str, facts: Iterable[tuple[str, object]], **values: Any) -> None:
        self.summary.append(facts_text(title, facts))
        self.values |= values

    def release(self, release: Release, source: str, store: str) -> None:
        contents, read = contents_of(release), is_from_this_input(release)
        facts, (total, rows) = contents.manifest, contents.label_total()
        stored = "already published, so reused, in" if release.reused else "written to"
        unread = "not read: an earlier run drew this release"
        lines = [("input", source if read else unread), *contents.describe(), ("store", f"{stored} {store}")]
        self.say(f'Release "{release.name}"', lines)
        self.values["releases"].append(
            facts.model_dump(mode="json", include={"name", "rows", "bags", "privacy", "same_bags"})
            | {
                "reused": release.reused,
                "input": source if read else None,
                "store": store,
                "window": facts.label.window,
            }
            | {"mean": total / rows, "mean_noise": math.sqrt(contents.total_noise()) / rows}
        )

    def model(self, model: Model) -> None:
        fitted = fitted_of(model)
        self.summary.append(model.summary())
        facts = fitted.model_dump(
            mode="json", include={"family", "method", "sound", "releases", "rows", "bags", "notes"}
        )
        self.values["model"] = facts | {"learner": fitted.predictor.learner, "saved": False}

    def verdict(self, verdict: Verdict, path: str | None) -> None:
        facts = [("verdict", f"{verdict.outcome}, as {verdict.reason}")]
        facts += [(f"vs {name}", str(found)) for name in ("constant", "current") if (found := getattr(verdict, name))]
        facts += [("in service", f"version {verdict.version}, at {path}" if verdict.version else "nothing")]
        self.say(f'Gate on "{verdict.day}"', facts, gate=verdict.model_dump(mode="json"))

    def metrics(self, metrics: Mapping[str, float], source: str) -> None:
        def shown(name: str) -> str:
            if isinstance(value := metrics[name], int):
                return f"{value:,}"
            low, high = metrics.get(f"{name}_low"), metrics.get(f"{name}_high")
            if low is None or high is None:
                return f"{value:.5g}"
            return f"{value:.5g} ({low:.3g} to {high:.3g})" if math.isfinite(high - low) else "not determined"

        lines = [(name, shown(name)) for name in metrics if not name.endswith(("_low", "_high"))]
        self.say("Evaluation", [("on", source), *lines], metrics=dict(metrics))

    def ledger(self, history: History, store: str) -> None:
        def terms(pair: Any) -> dict[str, float] | None:
            return pair and {"epsilon": float(pair[0] or 0), "delta": float(pair[1] or 0)}

        budget, scopes = history.budget, {}
        limit = f"ε = {budget.epsilon:g}, δ = {budget.delta:g} in each scope" if budget else "none"
        self.say(f"Ledger of {store}", [("budget", limit), ("charges", len(history.charges))])
        for scope in dict.fromkeys(entry.scope or "" for entry in history.charges):
            charges = {e.name: terms((e.epsilon, e.delta)) for e in history.charges if e.scope == scope}
            totals = {"spent": terms(history.spent(scope)), "remaining": terms(history.remaining(scope))}
            lines = [*((f'"{name}"', amount) for name, amount in charges.items()), *totals.items()]
            self.say(f'Scope "{scope}"', [(n, f"ε = {a['epsilon']:g}, δ = {a['delta']:g}") for n, a in lines if a])
            scopes[scope] = {"charges": charges, **totals}
        self.values["ledger"] = {"budget": budget and budget.model_dump(), "scopes": scopes}

    def as_json(self, command: str | None, error: Mapping[str, str] | None) -> str:
        return json.dumps(_finite({"command": command, "ok": error is None, "error": error, **self.values}))


def _finite(value: Any) -> Any:
    """JSON has no infinity and no NaN."""
    if isinstance(value, dict):
        return {name: _finite(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_finite, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value
