"""DataHive's rules for a trial and a robot's profile, which its importer and exporter share."""

from hflow.checks.datahive.profile import PROFILE_FIELD, profile_problems, read_profile
from hflow.checks.datahive.trials import trial_facts, trial_problems
from hflow.episode import Episode
from hflow.errors import DecodeError
from hflow.steps import Evidence, step


@step("check", version=1, measures=["trial_problems", "profile_problems"])
def datahive_trial(episode: Episode) -> Evidence:
    """Say what `datahive validate` would hold against an episode's metadata, if anything."""
    facts = trial_facts(episode.metadata, episode.start_ns, episode.duration_s)
    evidence = Evidence(trial_problems="; ".join(trial_problems(facts, episode.duration_s)))
    if (profile := episode.metadata.get(PROFILE_FIELD)) is None:
        return evidence.cannot_measure("profile_problems", because="it has no robot profile")
    try:
        problems = profile_problems(read_profile(profile.encode()))
    except DecodeError as error:
        problems = [str(error)]
    return evidence.measure(profile_problems="; ".join(problems))
