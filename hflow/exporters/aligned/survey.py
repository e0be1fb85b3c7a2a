"""A pass over the times and numbers of every row, so that a refusal comes before any writing."""

from collections import defaultdict
from dataclasses import dataclass, field

from hflow.curate.rows import Row, Rows
from hflow.errors import HflowError
from hflow.exporters.aligned.entry import HELD
from hflow.exporters.aligned.layout import Layout, MisfitError, topics_of
from hflow.exporters.aligned.streams import ACTION, STATE
from hflow.exporters.job import Job
from hflow.units import SECOND, format_duration, listed, plural, some

MOST_LISTED = 10
GAP_REMEDY = (
    "At a gap, --gaps split starts a new episode and --gaps hold repeats the last sample. "
    "`hflow curate --clips` takes only the clean stretches."
)
MISFIT_REMEDY = (
    "Choose streams that all episodes share with --camera, --state and --action, "
    "or leave these episodes out of the manifest."
)


@dataclass(frozen=True)
class _Finding:
    lengths: list[int] = field(default_factory=list)
    topics: dict[str, bool] = field(default_factory=dict)
    """Each with whether it is video."""
    problem: str = ""
    detail: str = ""
    remedy: str = MISFIT_REMEDY


def survey(rows: Rows, layout: Layout, job: Job) -> list[list[int]]:
    """The lengths of each row's takes. Raises, with every reason, unless all can be exported."""

    def look_at(row: Row) -> _Finding:
        try:
            with layout.open(row) as tracks:
                takes, gaps = tracks.align(layout.fps, job.options.gaps)
        except MisfitError as error:
            return _Finding(problem=str(error), detail=row.episode_id)
        if gaps and job.options.gaps == "refuse":
            start_ns, end_ns, topic = gaps[0]
            lasts, at_s = format_duration((end_ns - start_ns) / SECOND), start_ns - row.start_ns
            detail = f"{row.episode_id} ({lasts}, from {at_s / SECOND:.1f} s)"
            return _Finding(problem=f"{topic} has a gap", detail=detail, remedy=GAP_REMEDY)
        if not takes:
            return _Finding(problem="the streams never run together", detail=row.episode_id)
        return _Finding([len(take) for take in takes], topics_of(row))

    lengths, topics = [], dict[str, bool]()
    refused: dict[str, list[_Finding]] = defaultdict(list)
    for finding in job.each("checking", look_at, rows):
        lengths.append(finding.lengths)
        topics |= finding.topics
        if finding.problem:
            refused[finding.problem].append(finding)
    if refused:
        raise HflowError(_refusal(refused))
    if others := topics_of(rows[0]).keys() - layout.streams.topics:
        job.report.notes.append(job.pseudonyms.topic(f"Not chosen: {some(sorted(others))}"))
    _warn_of_what_is_left_out(layout, topics, job)
    return lengths


def _refusal(refused: dict[str, list[_Finding]]) -> str:
    count = sum(map(len, refused.values()))
    groups = sorted(refused.values(), key=len, reverse=True)
    reasons = [f"{group[0].problem}: {some([f.detail for f in group], 1)}" for group in groups]
    remedies = dict.fromkeys(first.remedy for first, *_ in refused.values())
    head = f"nothing was written, because of {plural(count, 'episode')}:"
    return "\n".join([head, *listed(reasons, MOST_LISTED), *remedies])


def _warn_of_what_is_left_out(layout: Layout, topics: dict[str, bool], job: Job) -> None:
    warnings, others = job.report.warnings, topics.keys() - layout.streams.topics
    if f"/{HELD}" in others:
        warnings.append(
            f"an earlier export held samples over gaps, and its marks in /{HELD} are left out. "
            f"--extra was_held=/{HELD}:value keeps them"
        )
    if (other_cameras := set(filter(topics.get, others))) and not job.options.cameras:
        named = job.pseudonyms.topic(some(sorted(other_cameras)))
        warnings.append(f"cameras that the first episode lacks are left out: {named}")
    for role, given in (STATE, job.options.state), (ACTION, job.options.action):
        if role not in layout.columns and not given:
            warnings.append(f"no {role} was found. Name it with --{role}, or say --{role} none")
