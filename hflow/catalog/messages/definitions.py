"""The SQL of these views and functions that does not depend on a query."""

import re
from collections.abc import Sequence
from typing import NamedTuple

MENTION = re.compile(
    r"\b((messages|spans)\s*(\(|/\*|--)|(from|join)\s+messages\b|logs\b|diagnostics\b)",
    re.IGNORECASE,
)
_QUOTED_OR_COMMENT = re.compile(r"""('[^']*'|"[^"]*"|\$\$.*?\$\$)|--[^\n]*|/\*.*?\*/""", re.DOTALL)
_CREATES = re.compile(
    r'(?:^|;)\s*create\s+(?:or\s+replace\s+)?(\w+)\s+(?:if\s+not\s+exists\s+)?(?:main\.)?"?(\w+)'
)
_CHANGES_DATABASE = re.compile(r";\s*(use|set\s+(search_path|schema))\b")

_KEYS = {"episode_id": "VARCHAR", "log_time_ns": "BIGINT", "topic": "VARCHAR", "stamp_ns": "BIGINT"}
_SAID = {"name": "VARCHAR", "message": "VARCHAR"}
COLUMNS = {
    "logs": {**_KEYS, "level": "VARCHAR", "severity": "BIGINT", **_SAID}
    | {"file": "VARCHAR", "function": "VARCHAR", "line": "BIGINT"},
    "diagnostics": {**_KEYS, "level": "VARCHAR", **_SAID}
    | {"hardware_id": "VARCHAR", "details": "MAP(VARCHAR, VARCHAR)"},
}

SPANS = """
    CREATE OR REPLACE MACRO spans(hits, padding_s := 1, gap_s := 0) AS TABLE
    SELECT episode_id, min(log_time_ns) - any_value(padding_ns) AS start_ns,
        max(log_time_ns) + any_value(padding_ns) + 1 AS end_ns, count(*) AS matches
    FROM (
        SELECT *, count_if(log_time_ns - previous_ns > 2 * padding_ns + gap_ns + 1)
            OVER (PARTITION BY episode_id ORDER BY log_time_ns) AS number
        FROM (
            SELECT episode_id, log_time_ns, asked.*, lag(log_time_ns, 1, log_time_ns)
                OVER (PARTITION BY episode_id ORDER BY log_time_ns) AS previous_ns
            FROM query_table(hits), (
                SELECT (padding_s * 1e9)::BIGINT AS padding_ns, (gap_s * 1e9)::BIGINT AS gap_ns
                WHERE if(padding_s >= 0 AND gap_s >= 0, true,
                    error('padding_s and gap_s are seconds, zero or more'))
            ) AS asked WHERE log_time_ns NOTNULL
        )
    ) GROUP BY episode_id, number ORDER BY episode_id, start_ns;"""


class MessageViews(NamedTuple):
    """All that one query needs."""

    statements: Sequence[str] = ()
    warnings: Sequence[str] = ()
    hints: Sequence[str] = ()
    """For the case that it names a column which is not there."""


def without_comments(script: str) -> str:
    return _QUOTED_OR_COMMENT.sub(lambda found: found[1] or " ", script)


def created_by(script: str) -> tuple[set[str], set[str]]:
    """The names of the tables or views, and of the macros, that it makes where ours are."""
    text = _CHANGES_DATABASE.split(without_comments(script).lower())[0]
    made = _CREATES.findall(text)
    return (
        {name for kind, name in made if kind in ("table", "view")},
        {name for kind, name in made if kind in ("macro", "function")},
    )
