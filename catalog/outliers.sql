/* Episodes that look least like the others of their task. It needs hflow.models.embedding. */
SELECT episode_id, outliers.task, outliers.outlier_score, outliers.topic, operator, source_uri
FROM outliers JOIN episodes USING (episode_id)
WHERE outliers.outlier_score > 3
ORDER BY outliers.outlier_score DESC, episode_id
