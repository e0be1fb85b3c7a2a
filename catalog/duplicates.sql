/* Episodes that are copies of each other, with the largest groups first. */
SELECT duplicate_group, group_size, episode_id, status, duration_s, operator, source_uri
FROM duplicates JOIN episodes USING (episode_id)
ORDER BY group_size DESC, duplicate_group, duration_s DESC, episode_id
