/* Episodes whose outcome a model judges otherwise than it was recorded, for a person to watch.
   It needs the step hflow.models.outcome. Once a person has labelled `success`, one drops out. */
SELECT episode_id, task, operator, success, model_success, model_end_state, source_uri
FROM episodes
WHERE model_success <> success
    AND episode_id NOT IN (SELECT episode_id FROM labels WHERE field = 'success' AND current)
ORDER BY success DESC, task, episode_id
