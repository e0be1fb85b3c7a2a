"""Gates and faults in words, for readers who know nothing of robots.

A gate's words are made from its condition and never from its name, so they stay true when a
threshold changes. A condition that is not wholly understood gets none.
"""

import re
from decimal import Decimal

from hflow.catalog.definition import DISCARDED, INGEST, REJECTED, REVOKED, Definition
from hflow.catalog.gates import BoundGate, bound_gates
from hflow.catalog.log import Snapshot

OF_PEOPLE = {
    REJECTED: "No person has rejected the episode.",
    DISCARDED: "No person has marked the episode as a discarded attempt.",
    REVOKED: "No one has withdrawn their consent to the episode's use.",
}
WITHOUT_DAMAGE = {
    "empty_file": "The recording's file is not empty.",
    "not_mcap": "The file is in the recording format that it claims to be in.",
    "unreadable": "All of the recording could be read when it was converted from its own format.",
    "truncated": "The recording's file is complete, and was not cut off before its end.",
    "bad_crc": "The file passes its own tests for damage, such as checksums.",
    "over_limit": "No part of the recording is too large to be read safely.",
    "no_messages": "The recording holds some data.",
    "corrupt_message": "No sensor has garbled readings among its readable ones.",
    "corrupt_frame": "No camera picture was found to be broken.",
    "resolution_change": "Each camera's pictures keep one size throughout.",
    "clock_step": "The recording's clock neither jumps back nor skips far ahead.",
    "unpaired_frames": "Nothing suggests that pictures were paired with the wrong readings.",
}
WITH_NONE = {
    "non_finite_samples": "No robot joint's position is an impossible value, such as infinity.",
    "joint_jumps": "No robot joint's position jumps suddenly from one reading to the next.",
    "dropped_frames": "No camera skips a picture.",
    "unusable_cameras": "Every camera that the recording lists has pictures that can be read.",
    "missing_topics": "Every required sensor or other stream of data was recorded.",
    "slow_topics": "No required stream of data has fewer readings a second than it should.",
}
"""For a count that must be zero."""
WITH_UPPER_LIMIT = {
    "black_span_s": "No camera's picture is black for {} at a stretch.",
    "black_share": "No camera has {} of its pictures black.",
    "frozen_span_s": "No camera's picture is found frozen for {} at a stretch.",
    "stalled_span_s": "No camera stops sending pictures for {} while the recording goes on.",
    "blocked_span_s": "No camera's lens is found covered for {} at a stretch.",
    "blurred_share": "No camera has {} of its pictures blurred.",
    "overexposed_share": "No camera has {} of its pictures washed out by too much light.",
    "shaky_share": "No camera shakes in {} of its pictures.",
    "longest_gap_ms": "No sensor that reports at a steady rate falls silent for {}.",
    "clock_jump_ms": "No sensor's clock jumps by {}.",
    "idle_share": "The robot does not stand still for {} of the time.",
    "longest_stuck_s": "No robot joint's reading is stuck for {}.",
    "tracking_delay_ms": "The robot does not lag behind its commands by {}.",
    "duration_s": "The episode does not last {}.",
}
WITH_LOWER_LIMIT = {
    "duration_s": "The episode lasts {}.",
    "frame_rate_hz": "Each camera averages {} pictures a second.",
    "frame_rate_ratio": "Each camera delivers {} of the pictures that it should.",
}
OF_FAULTS = {
    "black": "a camera's picture is black",
    "frozen": "a camera's picture is frozen",
    "stalled": "a camera stops sending pictures",
    "gap": "a sensor skips some readings",
    "late_start": "a sensor starts later than the others",
    "early_end": "a sensor stops earlier than the others",
    "clock_jump": "a sensor's clock jumps",
    "non_finite": "a joint's position is infinite or an invalid number",
    "joint_jump": "a joint's position jumps between two readings",
    "stuck_joint": "a joint's reading is stuck",
}
"""By the name of their intervals."""

UNDAMAGED = re.compile(r"NOT contains\(damage, '(\w+)'\)")
COMPARISON = re.compile(r"(\w+) ?(<=?|>=?|==?) ?(\d{1,12}(?:\.\d{0,12})?|\.\d{1,12})")


def gate_meanings(snapshot: Snapshot, pipeline: Definition | None) -> dict[str, str]:
    """By gate, what holds for an episode that passes: the user's words, or else our own if any."""
    own = {b.gate.name: words for b in bound_gates(snapshot, pipeline) if (words := _in_words(b))}
    return {**own, **(pipeline.meanings if pipeline else {})}


def _in_words(bound: BoundGate) -> str | None:
    # A user's step may measure something else under a built-in's name.
    if bound.problem or not all(c.step.is_built_in or c.step.kind == INGEST for c in bound.columns):
        return None
    clauses = re.split(" AND ", " ".join(bound.gate.condition.split()), flags=re.IGNORECASE)
    sentences = [sentence for clause in clauses if (sentence := _sentence(clause))]
    return " ".join(sentences) if len(sentences) == len(clauses) else None


def _sentence(clause: str) -> str | None:
    if match := UNDAMAGED.fullmatch(clause):
        return WITHOUT_DAMAGE.get(match[1])
    if not (match := COMPARISON.fullmatch(clause)):
        return None
    name, operator, limit = match[1].lower(), match[2], Decimal(match[3])
    if operator.startswith("="):
        return WITH_NONE.get(name) if limit == 0 else None
    # An upper limit's sentence denies what fails, and a lower limit's states what passes.
    sentence = (WITH_UPPER_LIMIT if operator.startswith("<") else WITH_LOWER_LIMIT).get(name)
    wording = {"<": "{} or more", "<=": "more than {}", ">": "more than {}", ">=": "at least {}"}
    return sentence and sentence.format(wording[operator].format(_amount(name, limit)))


def _amount(name: str, value: Decimal) -> str:
    """A measurement's name ends in its unit."""
    if name.endswith(("_share", "_ratio")):
        return f"{(value * 100).normalize():,f}%"
    unit = {"s": " second", "ms": " millisecond"}.get(name.rpartition("_")[2], "")
    return f"{value.normalize():,f}{unit}{'s' if unit and value != 1 else ''}"
