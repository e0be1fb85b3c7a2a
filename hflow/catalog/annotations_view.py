"""The view `annotations`: steps' intervals and people's marks, without what people have replaced.

A person replaces a step's interval with a row of `marks` that withdraws its name and span, where
no such mark stands. If the step runs again and moves its boundaries, a new interval stays out
when its middle lies in a span that was replaced, so that a correction never gains a double.
"""

from hflow.catalog.sql import View

_REPLACED = """
    SELECT episode_id, name, start_ns, end_ns, "commit" FROM main.marks
    QUALIFY withdrawn AND lag(withdrawn, 1, true) OVER (
        PARTITION BY episode_id, name, start_ns, end_ns ORDER BY "commit", withdrawn DESC
    )"""

ANNOTATIONS = View(
    f"""
    SELECT episode_id, name, detail AS text, start_ns, end_ns, duration_s, topic,
        if(model ISNULL, 'step', 'model') AS origin, coalesce(model, step) AS made_by,
        step, NULL::VARCHAR AS source_file, "commit"
    FROM main.intervals AS found ANTI JOIN ({_REPLACED}) AS replaced
        ON found.episode_id = replaced.episode_id AND found.name = replaced.name AND if(
            found."commit" < replaced."commit",
            found.start_ns = replaced.start_ns AND found.end_ns = replaced.end_ns,
            (found.start_ns::HUGEINT + found.end_ns) // 2
                BETWEEN replaced.start_ns AND replaced.end_ns - 1
        )
    WHERE start_ns NOTNULL
    UNION ALL
    SELECT episode_id, name, note, start_ns, end_ns, duration_s, NULL,
        if(uri ISNULL, 'person', 'import'), author, NULL, uri, "commit"
    FROM main.marks LEFT JOIN stored.mark_imports USING (episode_id, "commit") WHERE current""",
    ("intervals", "marks", "stored.mark_imports"),
)
