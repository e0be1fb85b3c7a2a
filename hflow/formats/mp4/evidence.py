"""What the catalog knew of some episodes when a manifest was pinned, without people's names."""

from collections import defaultdict
from collections.abc import Iterator

from hflow.catalog.catalog import Catalog
from hflow.catalog.plain_values import plain
from hflow.catalog.records import Row
from hflow.curate.manifest_store import origins_of
from hflow.curate.outgoing import Outgoing
from hflow.exporters.job import ExportJob
from hflow.exporters.pseudonyms import Pseudonyms

QUERIES = {
    "annotations": """
        SELECT episode_id, start_ns, end_ns, name, text, topic, origin, made_by FROM annotations
        WHERE (step, name) IS DISTINCT FROM ('contact_sheet', 'tile')""",
    "measurements": "SELECT episode_id, step, name, topic, value, text, why_not FROM measurements",
    "gates": "SELECT episode_id, gate, condition, verdict, topics FROM verdicts",
    "decisions": """
        SELECT episode_id, reason, released, why, author,
            strftime(created_at, '%Y-%m-%dT%H:%M:%SZ') AS created_at
        FROM decisions WHERE current""",
}
BY_TOPIC = ("annotations", "measurements")
EPISODES_AT_ONCE = 1000

Evidence = dict[str, list[Row]]
"""The rows of each query."""


def evidence_by_episode(job: ExportJob) -> Iterator[tuple[str, Evidence]]:
    for origin, own in origins_of(job._store, job.manifest):
        reader, episode_ids = Catalog(job._store, origin.commit).reader(), sorted(own)
        for start in range(0, len(episode_ids), EPISODES_AT_ONCE):
            batch = episode_ids[start : start + EPISODES_AT_ONCE]
            scope, found = reader.among("episode_id", batch), defaultdict(list)
            for kind, query in QUERIES.items():
                stays = Outgoing.of(job.manifest)._topic_stays if kind in BY_TOPIC else "true"
                for row in reader.stream(f"FROM ({query}) WHERE {scope} AND {stays} ORDER BY ALL"):
                    episode_id = row.pop("episode_id")
                    found[episode_id, kind].append(_without_names(row, job.pseudonyms))
            for episode_id in batch:
                yield episode_id, {kind: found[episode_id, kind] for kind in QUERIES}


def _without_names(row: Row, pseudonyms: Pseudonyms) -> Row:
    if "condition" in row:
        row["condition"] = pseudonyms.sql(row["condition"])
    if row.get("made_by"):
        is_by_a_person = row["origin"] in ("person", "import")
        row["made_by"] = (pseudonyms.of if is_by_a_person else pseudonyms.text)(row["made_by"])
    if "value" in row:  # a measurement's name says what its text is
        row["text"] = pseudonyms.value(row["text"], row["name"])
    ours = ("origin", "made_by", "verdict", "created_at")
    return {
        key: value if key in ours else pseudonyms.value(plain(value), key)
        for key, value in row.items()
    }
