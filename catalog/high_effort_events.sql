/* Each stretch in which a joint's effort was among the highest 1% of the corpus, with a second on
   either side. Pin it with `hflow curate --spans`. */
WITH hits AS (
    SELECT episode_id, log_time_ns FROM messages('/joint_states')
    WHERE effort_peak > (SELECT quantile_cont(effort_peak, 0.99) FROM messages('/joint_states'))
)
SELECT episode_id, start_ns, end_ns, matches, 'high effort' AS task
FROM spans('hits', padding_s := 1)
ORDER BY episode_id, start_ns
