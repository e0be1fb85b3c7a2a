/* The errors in the robots' logs, by software version. Lines that differ only in their numbers
   count as one error. */
WITH totals AS (SELECT robot_software_version AS version, count(*) AS total FROM episodes GROUP BY 1)
SELECT robot_software_version, logs.name AS node,
    regexp_replace(logs.message, '\d+(\.\d+)?', 'N', 'g') AS error,
    count(*) AS lines, count(DISTINCT episode_id) AS episodes,
    round(100 * count(DISTINCT episode_id) / any_value(total), 1) AS percent_of_episodes
FROM logs JOIN episodes USING (episode_id)
JOIN totals ON version IS NOT DISTINCT FROM robot_software_version
WHERE logs.severity >= 40
GROUP BY robot_software_version, node, error
ORDER BY as_version(robot_software_version), lines DESC, node, error
