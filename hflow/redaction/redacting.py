"""Carry out the plans of a manifest, and say what was done."""

import fcntl
import json
import threading
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from hflow.curate.manifest import ROWS, HashedFile, checked_file
from hflow.curate.outgoing import Outgoing
from hflow.curate.rows import SERIES
from hflow.episode import Episode
from hflow.processes import available_cores
from hflow.progress import OnProgress, each_in_order
from hflow.redaction.copies import Outcome, RedactedEpisode
from hflow.redaction.plans import Plan, Plans, is_named
from hflow.redaction.request import Redaction
from hflow.store import locate, sha256_of
from hflow.store.disk import sync
from hflow.units import plural, some

METHOD = (
    "Boxes that detectors found, and regions that people marked, are filled with flat grey. In "
    "blanked spans, pictures are black, and sound, depth and point clouds are left out. Pictures, "
    "sound and other binary files that were attached are left out. A detector can miss what it "
    "looks for, and people can be known by more than their faces, so this is no guarantee of "
    "anonymity. The counts are of whole episodes, even where only clips of them are delivered."
)


@dataclass(frozen=True)
class Redacted:
    manifest: Outgoing
    """It reads the copies."""
    redaction: Redaction
    outcomes: Mapping[str, Outcome]
    """By episode."""

    def statement(self, split: str | None) -> dict[str, Any] | None:
        """For whoever gets the manifest's rows, or one split's. None if none is redacted."""
        own = {each: asdict(outcome) for each, outcome in self._outcomes_in(split).items()}
        return {**asdict(self.redaction), "method": METHOD, "episodes": own} if own else None

    def notes(self, split: str | None) -> list[str]:
        if not (own := list(self._outcomes_in(split).values())):
            return []
        covered, blanked, encoded, frames = (
            sum(getattr(each, count) for each in own)
            for count in ("frames_covered", "frames_blanked", "frames_encoded_again", "frames")
        )
        dropped = sorted(self.manifest._dropped_topics)
        noun = "whole episode" if self.manifest.clips else "episode"
        return [
            f"Redacted {plural(len(own), noun)}: of {plural(frames, 'frame')}, "
            f"{covered:,} are covered in part, {blanked:,} are blank, and {encoded:,} were encoded "
            "again. The export was then made from these copies.",
            *([f"Dropped the topics {some(dropped)}."] if dropped else []),
        ]

    def _outcomes_in(self, split: str | None) -> dict[str, Outcome]:
        episodes = self.manifest.table(split)["episode_id"].to_pylist() if self.outcomes else []
        return {each: self.outcomes[each] for each in sorted(self.outcomes.keys() & episodes)}

    def warnings(self) -> list[str]:
        outcomes = self.outcomes.values()
        uncovered = sorted({topic for each in outcomes for topic in each.uncovered_topics})
        return [
            f"nothing is covered in depth and point clouds: {some(uncovered)}. "
            "--drop-topic leaves them out"
        ] * bool(uncovered)


def redacted(
    manifest: Outgoing,
    plans: Plans,
    folder: Path,
    workers: int | None = None,
    on_progress: OnProgress | None = None,
) -> Redacted:
    """The copies are kept in `folder`, and those that are there already are used."""
    episodes = sorted(plans.by_episode.keys() & manifest._read(ROWS)["episode_id"].to_pylist())
    own = [plans.by_episode[each] for each in episodes]
    if not own:
        return Redacted(manifest, plans.redaction, {})
    folder.mkdir(parents=True, exist_ok=True)
    size, is_over = workers or available_cores(), threading.Event()

    def checkpoint() -> None:
        if is_over.is_set():
            raise CancelledError

    with ExitStack() as stack:
        threads = ThreadPoolExecutor(size)
        stack.callback(threads.shutdown, cancel_futures=True)
        stack.callback(is_over.set)
        work = partial(_copy_of, manifest, folder, checkpoint)
        done = list(each_in_order("redacting", work, own, threads, 4 * size, on_progress))
    copies = {plan.sha256: file for plan, (file, _) in zip(own, done, strict=True)}
    outcomes = {each: outcome for each, (_, outcome) in zip(episodes, done, strict=True)}
    narrowed, series = _without_series(manifest, plans.redaction.drop_topics)
    for episode_id, topics in series.items():
        outcomes[episode_id].dropped_topics += sorted(topics)
    dropped = {topic for each in outcomes.values() for topic in each.dropped_topics}
    return Redacted(narrowed.with_copies(copies, dropped), plans.redaction, outcomes)


def _copy_of(
    manifest: Outgoing, folder: Path, checkpoint: Callable[[], None], plan: Plan
) -> tuple[HashedFile, Outcome]:
    """Of several processes that need it, one makes it and the others wait."""
    stored = manifest._file(plan.sha256)  # itself a copy, where an exporter opens a dataset
    of_copy = "" if stored.sha256 == plan.sha256 else f"-{stored.sha256[:32]}"
    path = folder / f"{plan.sha256}-{plan.key}{of_copy}.mcap"
    with path.with_suffix(".json").open("a+") as note:
        fcntl.flock(note, fcntl.LOCK_EX)
        note.seek(0)
        with suppress(ValueError, OSError):  # it is still to be made
            facts = json.load(note)
            if facts["sha256"] is None:
                return stored, Outcome(**facts["outcome"])
            if path.stat().st_size == facts["size_bytes"]:
                return HashedFile(locate(path), facts["sha256"]), Outcome(**facts["outcome"])
        note.truncate(0)
        with checked_file(stored, manifest.reference) as source, Episode.open(source) as episode:
            copy = RedactedEpisode(episode, plan, manifest._store, checkpoint)
            facts = {"sha256": None}
            if copy.changes:
                copy.write(path)
                sync(path)
                facts = {"sha256": sha256_of(path), "size_bytes": path.stat().st_size}
        json.dump(facts | {"outcome": asdict(copy.outcome)}, note)
    return HashedFile(locate(path), facts["sha256"]) if copy.changes else stored, copy.outcome


def _without_series(
    manifest: Outgoing, patterns: Collection[str]
) -> tuple[Outgoing, dict[str, set[str]]]:
    """With the topics that each episode has lost."""
    rows = manifest._read(ROWS)
    if not patterns or SERIES not in rows.column_names:
        return manifest, {}
    kept, lost = [], {}
    for row in rows.select(["episode_id", SERIES]).to_pylist():
        own = dict(row[SERIES] or ())
        lost[row["episode_id"]] = named = {topic for topic in own if is_named(topic, patterns)}
        kept.append([(topic, key) for topic, key in own.items() if topic not in named])
    rows = rows.set_column(
        rows.column_names.index(SERIES), SERIES, pa.array(kept, rows[SERIES].type)
    )
    return manifest.with_rows(rows, patterns), lost
