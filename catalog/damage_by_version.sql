/* Which robot software version corrupts its logs: the share of its recordings that ingest found
   damaged, whether or not a gate minds. Versions with no damage are listed too. */
SELECT
    robot_software_version,
    count(*) AS episodes,
    count(*) FILTER (damage <> '') AS damaged,
    round(100 * damaged / count(*), 1) AS percent,
    list_sort(list_distinct(flatten(list(string_split(nullif(damage, ''), ', '))))) AS kinds
FROM episodes
WHERE damage IS NOT NULL
GROUP BY robot_software_version
ORDER BY as_version(robot_software_version)
