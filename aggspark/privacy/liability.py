"""What a release shows of its labels besides its noisy totals: through a guide, or through its choice of rows."""

from dataclasses import dataclass

from aggspark.models.sources import Source, rounded, worst_case
from aggspark.privacy.entries import Entry
from aggspark.privacy.terms import Privacy


@dataclass(frozen=True)
class Liability:
    sources: tuple[Source, ...] = ()
    """All that its guide learned from."""
    foreign: tuple[Source, ...] = ()
    """Those of other stores, which this ledger has not charged."""
    epsilon: float = 0.0
    delta: float = 0.0
    """What the sources may have spent on the release's own labels."""
    leaks: tuple[str, ...] = ()
    """Each says why no ε holds, and gives the remedy."""


def liability_of(
    privacy: Privacy | None, sources: tuple[Source, ...], leaks: tuple[str, ...], claims: list[Entry], store: str
) -> Liability:
    """`claims` are those of the release's own ledger, and `store` is what releases of version 1 call its store.

    A store's scopes share no label. Nothing is known of another store's, so they are taken to share every one.
    """
    if privacy is None:
        return Liability(sources)
    old, tokens = {claim.name: claim for claim in claims if claim.is_old}, {claim.token for claim in claims}
    sources = tuple(
        _from_claim(old[each.name], store)
        if each.store in ("", store) and not each.claim and each.name in old
        else each
        for each in sources
    )
    foreign = tuple(each for each in sources if each.claim not in tokens)
    same = [each for each in sources if each.claim in tokens and each.scope in (None, privacy.scope)]
    if doubt := _unbounded(privacy, [*same, *foreign], foreign):
        return Liability(sources, leaks=tuple(dict.fromkeys([*leaks, doubt])))
    epsilon, delta = worst_case(foreign)
    epsilon, delta = epsilon + sum(each.epsilon or 0 for each in same), delta + sum(each.delta for each in same)
    return Liability(sources, foreign, rounded(epsilon), rounded(delta), leaks)


def _from_claim(claim: Entry, store: str) -> Source:
    terms = {"scope": claim.scope, "epsilon": claim.epsilon, "delta": claim.delta or 0}
    return Source(name=claim.name, store=store, claim=claim.token, **terms)


def _unbounded(privacy: Privacy, sources: list[Source], foreign: tuple[Source, ...]) -> str | None:
    remedy = "Use a guide from private releases of this store, or none."
    for each in sources:
        if each.epsilon is None:
            cause = "which has no bound on its privacy loss" if each.store else "whose privacy it does not record"
            return (
                f'The model that guides the bags learned from "{each.name}", {cause}, and the bags can give away '
                f"that release's labels, which may be these. {remedy}"
            )
    for each in foreign:
        if privacy.unit and (each.unit or "").lower() != privacy.unit.lower():
            return (
                f'The model that guides the bags learned from "{each.name}", whose ε is not for all the labels of '
                f'one "{privacy.unit}", and the bags can give those away. {remedy}'
            )
    return None
