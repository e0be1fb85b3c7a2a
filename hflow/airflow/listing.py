"""Which part of its sources a run lists: what its events name, the recent folders, or all."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from hflow.airflow.task_log import log
from hflow.run.narrowing import DatedFolders, Narrowed, named_in
from hflow.store import Location

FILES = "files"
"""The key in an event's `extra`, or in the payload of a watcher's event."""
NAMED, SINCE = "named_files", "listed_since"
"""The keys by which a run hands its part on, in the conf of the run that continues it."""


def part_of(context: Mapping[str, Any], dated: DatedFolders | None) -> dict[str, Any]:
    """Empty if the run is to list everything."""
    if handed_on := {key: own for key, own in context["params"].items() if key in (NAMED, SINCE)}:
        return handed_on
    if events := [each for own in context["triggering_asset_events"].values() for each in own]:
        named = [_named_by(event.extra) for event in events]
        return {} if None in named else {NAMED: sorted({n for own in named for n in own or ()})}
    if dated and context["dag_run"].run_type == "scheduled":
        last = context["prev_start_date_success"]
        return {SINCE: last.isoformat()} if last else {}
    return {}


def narrowed(
    part: Mapping[str, Any],
    sources: Sequence[Location],
    workspace: Location,
    dated: DatedFolders | None,
) -> Narrowed | None:
    if NAMED in part:
        return named_in(part[NAMED], sources, workspace)
    if dated and SINCE in part:
        return dated.between(sources, datetime.fromisoformat(part[SINCE]), datetime.now(UTC))
    return None


def _named_by(extra: Mapping[str, Any]) -> list[str] | None:
    payload = extra.get("payload")
    named = extra.get(FILES, payload.get(FILES) if isinstance(payload, Mapping) else None)
    named = [named] if isinstance(named, str) else named
    if named is None or (isinstance(named, list) and all(map(_is_in_full, named))):
        return named
    log.warning("All sources are listed, as an event's files are no list of URIs: %.80r", named)
    return None


def _is_in_full(name: object) -> bool:
    """A relative name has nothing to start from, and may be meant for another DAG."""
    return isinstance(name, str) and (name.startswith("/") or "://" in name)
