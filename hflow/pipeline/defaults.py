"""The default gates. They quarantine only what is plainly broken, and pass what does not apply."""

from hflow import checks
from hflow.catalog.definition import Gate

DEFAULT_NAME = "default"
INGEST_MEASURES = ("duration_s", "damage", "corrupt_frames", "messages", "undecodable_messages")
DAMAGE_CODES = (
    "empty_file",
    "not_mcap",
    "unreadable",
    "truncated",
    "bad_crc",
    "over_limit",
    "no_messages",
    "corrupt_message",
    "corrupt_frame",
    "resolution_change",
    "clock_step",
)
DAMAGE_GATES = tuple(Gate(code, f"NOT contains(damage, '{code}')", "pass") for code in DAMAGE_CODES)
CHECK_GATES = tuple(Gate(name, rule, "pass") for name, rule in checks.DEFAULT_GATES.items())
