/* How far each lab's platform is from a HiveBoard entry: five trials of each of 13 conditions.
   A trial counts if its episode is ok, whatever its outcome. Run steps/datahive.py first. */
WITH conditions AS (
    SELECT family, unnest(names) AS condition FROM (VALUES
        ('torque', [
            'valve_ball', 'valve_ball_ring', 'valve_gate_small', 'valve_gate_large',
            'circuit_breaker'
        ]),
        ('precision', ['light_bulb', 'thread_m8', 'thread_m30', 'peg_insertion']),
        ('assembly', ['button', 'lock', 'drawer', 'shock_absorber'])
    ) AS families(family, names)
), trials AS (
    SELECT
        coalesce(metadata['lab_id'], '') AS lab,
        coalesce(metadata['platform_id'], embodiment, '') AS platform,
        coalesce(metadata['attachment_id'], task) AS condition,
        status,
        success
    FROM episodes
)
SELECT
    lab,
    platform,
    family,
    condition,
    count(*) FILTER (status = 'ok') AS accepted,
    count(*) FILTER (status = 'ok' AND success) AS successes,
    count(*) FILTER (status <> 'ok') AS held_back,
    greatest(5 - accepted, 0) AS to_record
FROM (SELECT DISTINCT lab, platform FROM trials SEMI JOIN conditions USING (condition))
CROSS JOIN conditions
LEFT JOIN trials USING (lab, platform, condition)
GROUP BY lab, platform, family, condition
ORDER BY lab, platform, family, condition
