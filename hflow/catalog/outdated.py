"""The results that an earlier release made, and that this one would make differently."""

from collections import defaultdict
from collections.abc import Collection, Container, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import PurePath

from hflow.catalog import corrections
from hflow.catalog.reader import Reader
from hflow.catalog.records import Examination
from hflow.errors import DecodeError, EpisodeError, StoreError
from hflow.store import Location, Store, locate
from hflow.units import plural, some

MOST_EXAMINED = 2_000
"""Files that one command looks into unasked. A run records what it finds, so the next goes on."""
THREADS = 16


@dataclass(frozen=True)
class OutdatedResult:
    episode_id: str
    source: str
    step: str
    correction: str | None
    why: str
    certain: bool
    object: str | None
    sha256: str | None


@dataclass(frozen=True)
class Outdated:
    """Episodes whose results stay current, although this release would make them differently.

    `step` is the step that made the results, and `why` says what has changed.
    """

    step: str
    why: str
    episodes: dict[str, str]
    """Each one's source, by its id."""
    unexamined: int
    """Further episodes that may be outdated, whose files have not been looked into yet."""

    def __str__(self) -> str:
        names = sorted(PurePath(source).name for source in self.episodes.values())
        counts = [f"{plural(len(names), 'episode')} ({some(names, 3)})"] * bool(names)
        counts += [f"perhaps {self.unexamined:,} not yet examined"] * bool(self.unexamined)
        return f"{' and '.join(counts)}: {self.why}"


def outdated_results(
    reader: Reader, episodes: Collection[str] | None, with_source: Container[str] = ()
) -> list[OutdatedResult]:
    """One that was to be examined when its source was gone is left out, until that is back."""
    if not corrections.outdated_view(reader.snapshot, reader.pipeline).reads:
        return []
    query = f"""
        SELECT episode_id, concat_ws('#', source_uri, source_part) AS source, step, correction, why,
            certain, object, sha256, NOT certain AND (episode_id, correction) IN (
                SELECT (episode_id, correction) FROM stored.examinations WHERE is_touched ISNULL
            ) AS was_gone
        FROM outdated JOIN stored.episodes USING (episode_id)
        JOIN stored.current_ingests USING (episode_id) ANTI JOIN revocations USING (episode_id)
        WHERE {reader.among("episode_id", episodes)} ORDER BY ALL"""
    return [
        OutdatedResult(**row)
        for row in reader.stream(query)
        if not row.pop("was_gone") or row["episode_id"] in with_source
    ]


def examined(
    store: Store,
    results: list[OutdatedResult],
    in_any_case: Container[str] = (),
    sources: Mapping[str, Location] | None = None,
) -> tuple[list[OutdatedResult], list[Examination]]:
    """The results less those whose files clear them, and what was found in each file.

    `sources` are where a run has found its episodes, which may have moved.
    """
    tests = {each.name: each for each in corrections.CORRECTIONS}

    def examine(result: OutdatedResult) -> Examination | None:
        test = tests[result.correction or ""]
        assert test.shows_in
        try:
            if test.is_of_source:  # one that is gone can be neither examined nor refreshed
                source = (sources or {}).get(result.episode_id) or locate(result.source)
                is_touched = test.shows_in(source) if source.is_file() else None
            else:
                is_touched = bool(result.object and test.shows_in(store / result.object))
        except StoreError:
            if test.is_of_source:  # whoever reads a workspace need not have access to its sources
                return None
            raise
        except (OSError, DecodeError, EpisodeError):  # `hflow doctor` reports such a file
            return None
        return Examination(
            result.episode_id, result.sha256 or "", result.correction or "", is_touched
        )

    doubtful = [each for each in results if not each.certain]
    chosen = [r for n, r in enumerate(doubtful) if n < MOST_EXAMINED or r.episode_id in in_any_case]
    with ThreadPoolExecutor(THREADS) as threads:
        found = {r: e for r, e in zip(chosen, threads.map(examine, chosen), strict=True) if e}
    standing = [
        replace(result, certain=True) if result in found else result
        for result in results
        if result not in found or found[result].is_touched
    ]
    return standing, list(found.values())


def by_cause(results: Iterable[OutdatedResult]) -> list[Outdated]:
    causes = defaultdict(list)
    for result in results:
        causes[result.step, result.why].append(result)
    return [
        Outdated(
            step,
            why,
            {each.episode_id: each.source for each in own if each.certain},
            sum(not each.certain for each in own),
        )
        for (step, why), own in sorted(causes.items())
    ]


def describe(outdated: list[Outdated]) -> list[str]:
    """Lines for a summary."""
    head = "Made by an earlier release, and in use until `hflow run --refresh` redoes them:"
    whys: dict[tuple[frozenset[str], int], list[Outdated]] = defaultdict(list)
    for each in outdated:  # causes that touch the same episodes share a line
        whys[frozenset(each.episodes), each.unexamined].append(each)
    joined = (replace(own[0], why="; ".join(each.why for each in own)) for own in whys.values())
    return [head, *(f"  {each}" for each in joined)] if outdated else []
