"""Search by text: the catalog's vectors of moments, against the text's from the same model."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import duckdb

from hflow.catalog import moments
from hflow.catalog.catalog import Catalog
from hflow.catalog.definition import StepDefinition
from hflow.catalog.moments import Episodes, Moment
from hflow.catalog.reader import Reader
from hflow.catalog.revocations import revoked_among
from hflow.catalog.sql import literal
from hflow.errors import NotFoundError, UsageError, choices
from hflow.models.text_search import embed_text
from hflow.units import plural

LONGEST_TEXT = 10_000
"""In characters. No model reads as many, so the text need not be shown to one."""
LEFT_OUT = {
    "not_run": "step {step} has yet to run on {count}",
    "failed": "step {step} failed on {count} (`hflow show` says why)",
    "quarantined": "step {step} passed over {count} in quarantine",
    "unseen": "{count} gave no frame from {camera}",
}


@dataclass(frozen=True, eq=False)
class Matches:
    """What a search found."""

    rows: duckdb.DuckDBPyRelation
    """The best first: `episode_id`, `score`, the camera's `topic`, `at_s` from the episode's start,
    `start_ns`, `end_ns`, `task`, `status`, `source_uri` and `source_part`."""
    spans_sql: str = field(repr=False)
    """A query for `curate(spans=True)`. It spells the moments out, so a rebuild needs no model.
    Those that touch or overlap are one span, with the topic and the score of the best."""
    model: str
    """The model that scored them, with its revision."""
    warnings: list[str]
    """What the results may lack, such as episodes that have no vectors, and why."""

    def __repr__(self) -> str:
        return "\n".join([str(self.rows).rstrip(), *(f"Warning: {w}" for w in self.warnings)])


def search(
    catalog: Catalog,
    text: str,
    episodes: Episodes,
    *,
    per: str,
    limit: int,
    camera: str | None = None,
    step: str | None = None,
    model: str | os.PathLike[str] | None = None,
) -> Matches:
    """All that can be refused without the model is refused before it is loaded."""
    text = _checked_text(text)
    if per not in ("episode", "moment"):
        raise UsageError(f'per is "episode" or "moment", and not {per!r}')
    if not isinstance(limit, int) or limit < 1:
        raise UsageError(f"limit must be a whole number, 1 or more, and not {limit!r}")
    reader = catalog.reader()
    chosen = _chosen_step(reader, step)
    cameras = moments.cameras_of(reader, chosen)
    if cameras and camera is not None and camera not in cameras:
        raise NotFoundError(f"no moment is from the camera {camera!r}. {choices(camera, cameras)}")
    episodes, warnings = _without_revoked(reader, episodes)
    warnings += _left_out(moments.coverage_of(reader, chosen, episodes, camera), chosen, camera)
    vector = embed_text(text, chosen.model or "", model)
    if sizes := set(cameras.values()) - {len(vector)}:
        raise UsageError(
            f"step {chosen.name} stored vectors of {min(sizes)} numbers, and its model "
            f"{chosen.model} gives {len(vector)}. Make them with hflow.models.moments()."
        )
    found = moments.nearest_moments(
        reader, chosen, vector, episodes, camera, one_per_episode=per == "episode", limit=limit
    )
    spans_sql = f"""\
SELECT episode_id, start_ns, end_ns, topic AS search_topic, score AS search_score,
  {literal(text)} AS search_text, {literal(chosen.model or "")} AS search_model
FROM {moments.values_of(_merged(found))} AS found({", ".join(Moment._fields)})"""
    return Matches(moments.with_episodes(catalog, found), spans_sql, chosen.model or "", warnings)


def _checked_text(text: str) -> str:
    if not isinstance(text, str) or not text.split():
        raise UsageError('give some text to search for, such as "a hand opening a drawer"')
    if len(text) > LONGEST_TEXT:
        raise UsageError(
            f"the text is {len(text):,} characters long, which is more than the model reads. "
            "Describe one picture, in a short sentence."
        )
    if not (text := " ".join(text.split())).isprintable():
        raise UsageError(f"the text {text!r:.80} has a character that is not printable; retype it")
    return text


def _chosen_step(reader: Reader, name: str | None) -> StepDefinition:
    steps = {step.name: step for step in moments.searchable_steps(reader)}
    if not steps:
        raise NotFoundError(
            "this workspace has no moments to search. Add pipeline.add(hflow.models.moments()) "
            "to your pipeline, and run it."
        )
    if name is None and len(steps) > 1:
        raise UsageError(
            f"several steps have stored moments: {', '.join(steps)}. Name one with --step (step=)."
        )
    if name is not None and name not in steps:
        raise NotFoundError(f"no step {name!r} has stored moments. {choices(name, steps)}")
    return steps[name or next(iter(steps))]


def _without_revoked(reader: Reader, episodes: Episodes) -> tuple[Episodes, list[str]]:
    if not (revoked := revoked_among(reader, episodes)):
        return episodes, []
    if episodes is None:
        episodes = [row["episode_id"] for row in reader.stream("SELECT episode_id FROM episodes")]
    if not (rest := set(episodes) - revoked):
        raise NotFoundError("there is nothing to search but revoked episodes")
    return rest, [f"left out {plural(len(revoked), 'revoked episode')}."]


def _left_out(coverage: Counter[str], step: StepDefinition, camera: str | None) -> list[str]:
    """A warning if some episodes cannot be searched, and an error if none can."""
    if not coverage:
        raise NotFoundError("no episode meets the condition, so there is nothing to search")
    reasons = "; ".join(
        words.format(step=step.name, count=f"{coverage[why]:,}", camera=camera or "a camera")
        for why, words in LEFT_OUT.items()
        if coverage[why]
    )
    total = plural(coverage.total(), "episode")
    if coverage["not_run"] or coverage["failed"]:
        reasons += ". Bring them up to date with `hflow run`"
    if not coverage["searched"]:
        raise NotFoundError(f"there is nothing to search in {total}: {reasons}.")
    if not reasons:
        return []
    return [f"only {coverage['searched']:,} of {total} could be searched: {reasons}."]


def _merged(found: Sequence[Moment]) -> list[Moment]:
    spans: list[Moment] = []
    for moment in sorted(found, key=lambda each: (each.episode_id, each.start_ns)):
        if (
            spans
            and spans[-1].episode_id == moment.episode_id
            and moment.start_ns <= spans[-1].end_ns
        ):
            last = spans.pop()
            best = max(last, moment, key=lambda each: each.score)
            moment = best._replace(start_ns=last.start_ns, end_ns=max(last.end_ns, moment.end_ns))
        spans.append(moment)
    return spans
