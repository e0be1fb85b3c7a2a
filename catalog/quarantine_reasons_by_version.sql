/* Why episodes were quarantined, as a share of all that each robot software version recorded. */
WITH recorded AS (
    SELECT
        robot_software_version,
        unnest(reasons) AS reason,
        count(*) OVER (PARTITION BY robot_software_version) AS of_version
    FROM episodes
)
SELECT
    robot_software_version,
    reason,
    count(*) AS episodes,
    round(100 * count(*) / of_version, 1) AS percent_of_version
FROM recorded
GROUP BY robot_software_version, reason, of_version
ORDER BY as_version(robot_software_version), episodes DESC, reason
