"""DataHive's tree of sessions. Nothing is written unless DataHive's own rules would pass all of it.

A fact that the catalog lacks is asked for, and never made up.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence

import yaml

from hflow.checks.datahive.profile import PROFILE_FILE, Profile, profile_problems
from hflow.checks.datahive.trials import COLUMNS, CONDITIONS
from hflow.curate.rows import Row
from hflow.errors import HflowError, UsageError
from hflow.exporters.datahive.files import write_episode
from hflow.exporters.datahive.rig import given_profile, profile_for
from hflow.exporters.datahive.steps import Steps, open_steps
from hflow.exporters.datahive.trial import Trial, trial_of
from hflow.exporters.job import Job
from hflow.importers.datahive.sheet import TRIALS, write_sheet
from hflow.units import MILLISECOND, listed, plural, some

HOW_TO_SUPPLY = (
    "Give a trial's facts with `hflow label ID FIELD=VALUE` or `hflow label --csv`, or as columns "
    "of the query, and curate again. Leave out what cannot pass."
)


def write(job: Job) -> None:
    if job.options.gaps == "split":
        raise UsageError("a trial cannot be split at its gaps; use --gaps hold, or curate clips")
    rows, given = job.manifest.rows(), given_profile(job.options)

    def check(row: Row) -> Trial:
        profile = profile_for(row, given, job.options)
        if problems := profile_problems(profile):
            return Trial(row.episode_id, problems=[f"its robot profile: {p}" for p in problems])
        with open_steps(row, profile, job.options) as steps:
            return trial_of(row, profile, steps, job.pseudonyms)

    trials = list(job.each("checking", check, rows))
    _require_acceptable(trials)

    def convert(at: int) -> tuple[int, int, list[str]]:
        profile = profile_for(rows[at], given, job.options)
        with open_steps(rows[at], profile, job.options) as steps:
            is_encoded = write_episode(job, trials[at], profile, steps)
            return (
                len(steps.times_ns),
                steps.worst_error_ns,
                _remarks(steps, trials[at], is_encoded),
            )

    counts, errors_ns, remarks = zip(*job.each("writing", convert, range(len(rows))), strict=True)
    _write_indexes(job, trials, profile_for(rows[0], given, job.options))
    report = job.report
    report.episodes, report.worst_alignment_ms = len(trials), max(errors_ns) / MILLISECOND
    report.notes.append(
        f"{plural(sum(counts), 'step')} in {plural(len({t.session for t in trials}), 'session')}. "
        f"Worst alignment error: {report.worst_alignment_ms:.1f} ms"
    )
    for remark, count in Counter(remark for each in remarks for remark in each).items():
        report.warnings.append(f"{remark} ({plural(count, 'episode')})")


def _require_acceptable(trials: Sequence[Trial]) -> None:
    culprits: dict[str, list[str]] = defaultdict(list)
    seen: set[tuple[str, str]] = set()
    for trial in trials:
        for problem in trial.problems:
            culprits[problem].append(trial.episode_id)
        for kind, key in trial.unique_keys.items():
            if (kind, key.casefold()) in seen:
                culprits[f"another episode has the same {kind}"].append(trial.episode_id)
            seen.add((kind, key.casefold()))
    if culprits:
        lines = [
            f"{problem}: {some(ids, 1)}"
            for problem, ids in sorted(culprits.items(), key=lambda item: -len(item[1]))
        ]
        head = "DataHive would refuse these episodes, so nothing was written."
        raise HflowError("\n".join([head, *listed(lines), HOW_TO_SUPPLY]))


def _remarks(steps: Steps, trial: Trial, is_encoded: bool) -> list[str]:
    remarks = {
        "video was encoded again, as its frames did not fit one rate": is_encoded,
        "a clip is a trial of its own, with the outcome of its whole episode": trial.is_clip,
        "attachment_id is not one of HiveBoard's conditions": (
            trial.cells["attachment_id"] not in CONDITIONS
        ),
    }
    return [*steps.remarks, *(remark for remark, applies in remarks.items() if applies)]


def _write_indexes(job: Job, trials: Sequence[Trial], profile: Profile) -> None:
    sessions = defaultdict(list)
    for trial in sorted(trials, key=lambda t: (len(t.cells["trial_id"]), t.cells["trial_id"])):
        sessions[trial.session].append(trial.cells)
    for session, cells in sessions.items():
        (job.folder / session / TRIALS).write_bytes(write_sheet(COLUMNS, cells))
    text = yaml.safe_dump(job.pseudonyms.value(profile), sort_keys=False, allow_unicode=True)
    (job.folder / PROFILE_FILE).write_bytes(text.encode())
