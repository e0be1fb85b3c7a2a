/* How much of what each operator recorded on each day (UTC) is fit to train on. */
SELECT
    recorded_at::DATE AS day,
    operator,
    count(*) AS episodes,
    count(*) FILTER (status = 'ok') AS ok,
    count(*) FILTER (status = 'quarantined') AS quarantined,
    count(*) FILTER (status = 'pending') AS pending,
    round(100 * ok / count(*), 1) AS yield_percent,
    coalesce(sum(duration_s) FILTER (status = 'ok'), 0) / 3600 AS ok_hours
FROM episodes
GROUP BY day, operator
ORDER BY day, operator
