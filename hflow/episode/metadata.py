"""An episode's metadata: flat fields of text, whatever shape and spelling they were kept in."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from hflow.container import MetadataRecord

EPISODE_RECORD = "episode/v1"
PROVENANCE_RECORD = "provenance/v1"
IMPORT_RECORD = "import/v1"
"""What an imported file says to ingest. It is no part of the episode."""
TRUTHS = {
    **dict.fromkeys(("true", "yes", "y", "t", "1", "1.0", "on", "success", "succeeded"), "true"),
    **dict.fromkeys(("false", "no", "n", "f", "0", "0.0", "off", "failure", "failed"), "false"),
    "fail": "false",
    # As spreadsheets write them in German, French, Spanish and Italian.
    **dict.fromkeys(("wahr", "vrai", "verdadero", "vero"), "true"),
    **dict.fromkeys(("falsch", "faux", "falso"), "false"),
}
DEEPEST_NESTING = 8


def field_name(key: object) -> str:
    """ "Robot Software-Version" and "robotSoftwareVersion" are both robot_software_version."""
    words = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", "_", str(key))
    return re.sub(r"[\W_]+", "_", words).strip("_").lower()


def as_fields(values: Mapping[Any, Any], prefix: str = "") -> dict[str, str]:
    """Nested keys are joined by underscores. Empty values are left out."""
    fields: dict[str, str] = {}
    for key, value in values.items():
        name = prefix + field_name(key)
        if isinstance(value, Mapping) and prefix.count("_") < DEEPEST_NESTING:
            fields |= as_fields(value, f"{name}_")
        elif name and (text := _text(value)):
            fields[name] = TRUTHS.get(text.lower(), text) if name == "success" else text
    return fields


def fields_of_records(records: Sequence[MetadataRecord]) -> dict[str, str]:
    """The fields of all records, with `episode/v1` first in rank and later records beating earlier.

    Where records of different names disagree, the loser's field is prefixed with its name.
    """
    names = {record.name for record in records}
    is_canonical = names >= {EPISODE_RECORD, PROVENANCE_RECORD}  # then episode/v1 has them all
    by_name: dict[str, dict[str, str]] = {EPISODE_RECORD: {}}
    for record in records:
        if record.name == EPISODE_RECORD or not is_canonical:
            by_name.setdefault(record.name, {}).update(as_fields(_values(record)))
    fields: dict[str, str] = {}
    for name, own in by_name.items():
        for key, value in own.items():
            if fields.setdefault(key, value) != value:
                fields[f"{field_name(name)}_{key}"] = value
    return fields


def bag_custom_data(information: object) -> Mapping[Any, Any]:
    """What `ros2 bag record --custom-data` was given. The rest of a bag's metadata is its index."""
    custom = information.get("custom_data") if isinstance(information, dict) else None
    return custom if isinstance(custom, dict) else {}


def _values(record: MetadataRecord) -> Mapping[Any, Any]:
    if record.name != "rosbag2":
        return record.values
    text = record.values.get("serialized_metadata", "")
    if not re.search(r"custom_data:(?!\s*(~|\{\}))", text):
        return {}
    import yaml

    try:
        return bag_custom_data(yaml.load(text, yaml.BaseLoader))
    except (yaml.YAMLError, RecursionError):
        return {}


def _text(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, list | tuple) and len(value) < 2:
        return _text(value[0]) if value else ""
    if isinstance(value, list | tuple | Mapping):
        return json.dumps(value, ensure_ascii=False, default=str)
    return "" if value is None else str(value).strip()
