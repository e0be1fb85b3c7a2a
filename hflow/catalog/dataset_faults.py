"""Faults that run through a dataset, as SQL over the measurements of the joint and time checks.

Episodes are compared only with those of the same embodiment, topic by topic. Each kind of fault
is a query that gives `fault`, `embodiment`, `topic`, `detail`, `episodes` and an example.
"""

from hflow.catalog.sql import View

RATE_TOLERANCE = 0.1
LEAST_READING_SIZE = 0.01
"""Smaller readings may be only the noise of a robot that rests at zero."""
LEAST_UNIT_GAP, LEAST_UNIT_RATIO = 5, 30
"""Sizes in two units have no size between them, and are at least this far apart in the middle."""
MOST_NAMES = 8

_COUNTED = "count(*) AS episodes, min(episode_id) AS example_episode_id"

_COPIES = f"""
    SELECT 'action_copies_state' AS fault, embodiment, topic,
        format('The action is a copy of the {{}}, so it says where the robot was, and not what it '
            || 'was told to do.', action_copy) AS detail, {_COUNTED}
    FROM measured WHERE action_copy NOTNULL GROUP BY embodiment, topic, action_copy"""

_SWAPS = """
    SELECT 'swapped_dimensions', embodiment, topic,
        format('The action and the state have their dimensions in different orders: {}.',
            first(swapped_joints ORDER BY length(swapped_joints) DESC, episode_id)),
        count(*), first(episode_id ORDER BY length(swapped_joints) DESC, episode_id)
    FROM measured WHERE swapped_joints NOTNULL GROUP BY embodiment, topic"""

_CONSTANTS = f"""
    SELECT 'constant_dimensions', embodiment, topic,
        if(len(joints) = 1,
            format('The dimension {{}} never changes within an episode.', joints[1]),
            format('{{}} dimensions never change within an episode: {{}}{{}}.', len(joints),
                array_to_string(joints[:{MOST_NAMES}], ', '),
                if(len(joints) > {MOST_NAMES}, ' and others', ''))),
        episodes, example_episode_id
    FROM (
        SELECT embodiment, topic,
            list(joint ORDER BY rtrim(joint, '0123456789'), length(joint), joint) AS joints,
            max(episodes) AS episodes, min(example_episode_id) AS example_episode_id
        FROM (
            SELECT embodiment, topic, joint, {_COUNTED} FROM (
                SELECT *, unnest(string_split(constant_joints, ', ')) AS joint FROM (
                    SELECT episode_id, embodiment, topic, constant_joints,
                        count(*) OVER (PARTITION BY embodiment, topic) AS peers
                    FROM measured WHERE reading_size NOTNULL
                )
            ) GROUP BY embodiment, topic, joint, peers HAVING count(*) = peers
        ) GROUP BY embodiment, topic
    )"""

# Where rows have times of their own, `fps` may be a camera's, so any topic may bear it out.
_RATES = f"""
    SELECT 'wrong_rate', embodiment, topic,
        format('The declared rate is {{:g}} Hz, but {{}} {{:.3g}} times a second.', declared_hz,
            if(repeats, 'rows repeat, and a new reading comes only about', 'rows come about'),
            median(real_hz)), {_COUNTED}
    FROM (
        SELECT *, least(rate_hz, refresh_hz) AS real_hz,
            coalesce(refresh_hz < rate_hz * {1 - RATE_TOLERANCE}, false) AS repeats,
            bool_or(abs(rate_hz / declared_hz - 1) <= {RATE_TOLERANCE})
                OVER (PARTITION BY episode_id) AS is_borne_out
        FROM measured WHERE declared_hz > 0
    ) WHERE reading_size NOTNULL AND abs(real_hz / declared_hz - 1) > {RATE_TOLERANCE}
        AND (has_one_rate OR NOT is_borne_out)
    GROUP BY embodiment, topic, declared_hz, repeats"""

_UNITS = f"""
    SELECT 'mixed_units', embodiment, topic,
        format('The numbers are about {{:.0f}} times {{}} than in the other episodes, as if they '
            || 'were in another unit{{}}.', ratio, if(size > usual_size, 'larger', 'smaller'),
            CASE WHEN ratio < 80 THEN ', such as degrees beside radians'
                WHEN ratio BETWEEN 800 AND 1250 THEN ', such as millimetres beside metres'
                ELSE '' END),
        episodes, example_episode_id
    FROM (
        SELECT *, greatest(size / usual_size, usual_size / size) AS ratio FROM (
            SELECT embodiment, topic, median(reading_size) AS size, {_COUNTED},
                first(size) OVER (
                    PARTITION BY embodiment, topic ORDER BY count(*) DESC, unit
                ) AS usual_size
            FROM (
                SELECT *, sum(if(is_past_gap, 1, 0)) OVER (
                    PARTITION BY embodiment, topic ORDER BY reading_size
                ) AS unit
                FROM (
                    SELECT episode_id, embodiment, topic, reading_size,
                        reading_size > {LEAST_UNIT_GAP} * lag(reading_size) OVER (
                            PARTITION BY embodiment, topic ORDER BY reading_size
                        ) AS is_past_gap
                    FROM measured WHERE reading_size >= {LEAST_READING_SIZE}
                )
            ) GROUP BY embodiment, topic, unit
        )
    ) WHERE ratio >= {LEAST_UNIT_RATIO}"""

_MEASUREMENTS = {
    **dict.fromkeys(("action_copy", "swapped_joints", "constant_joints"), "text"),
    **dict.fromkeys(("reading_size", "rate_hz", "refresh_hz"), "number"),
}


def dataset_faults_view(episodes: View) -> View:
    """`episodes` has each `episode_id` with its `embodiment` and `metadata`."""
    # A measurement gets its step's name first where the user has one of the same name.
    columns = ", ".join(
        f"max(if(name IN ('{name}', step || '_{name}'), {column}, NULL)) AS {name}"
        for name, column in _MEASUREMENTS.items()
    )
    sql = f"""
        WITH measured AS MATERIALIZED (
            FROM (
                SELECT episode_id, topic, {columns}
                FROM stored.current_measurements JOIN (
                    SELECT DISTINCT step_key, step FROM main.steps
                    WHERE active AND step IN ('joint_health', 'joint_tracking', 'topic_rates')
                ) USING (step_key) WHERE topic NOTNULL GROUP BY episode_id, topic
            ) JOIN (
                SELECT episode_id, embodiment, TRY_CAST(metadata['fps'] AS DOUBLE) AS declared_hz,
                    metadata['synthetic_timestamps'] = 'true'
                        OR metadata['imported_from'] ILIKE 'lerobot%' AS has_one_rate
                FROM ({episodes.sql})
            ) USING (episode_id)
        )
        SELECT fault, embodiment, topic, detail, episodes, example_episode_id
        FROM ({" UNION ALL ".join((_COPIES, _SWAPS, _CONSTANTS, _RATES, _UNITS))})
        ORDER BY episodes DESC, fault, embodiment, topic, detail"""
    return View(sql, ("stored.current_measurements", "steps", *episodes.reads))
