/* Sound episodes that were not marked as failures and in which the robot mostly moves, with at
   most 500 for each task. The hash picks the same ones every time, so this can go to `curate`. */
SELECT episode_id, task, operator, duration_s
FROM episodes
WHERE status = 'ok' AND success IS NOT false AND coalesce(idle_share, 0) < 0.5
QUALIFY row_number() OVER (PARTITION BY task ORDER BY md5(episode_id)) <= 500
ORDER BY task, episode_id
