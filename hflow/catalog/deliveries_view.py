"""The view `deliveries`, with a row for each episode, clip or span that an export held."""

from hflow.catalog.sql import View

VIEWS = {
    # Writers do not lock, so two may take one name. The first to commit keeps it.
    "stored.named_deliveries": View(
        """
        SELECT * REPLACE (
            if("commit" = min("commit") OVER (PARTITION BY name), name, name || '~' || "commit")
            AS name
        ) FROM stored.deliveries""",
        ("stored.deliveries",),
    ),
    "deliveries": View(
        """
        SELECT name AS delivery, recipient, created_at, author, manifest, format, since,
            given.episode_id, given.clip, split, start_ns, end_ns, canonical_sha256, files,
            folder, folder_sha256, redaction, withdrawn_by, given."commit"
        FROM stored.delivered_rows AS given JOIN stored.named_deliveries USING (run_id)
        LEFT JOIN (
            SELECT delivered_in, episode_id, clip, arg_min(name, own."commit") AS withdrawn_by
            FROM stored.withdrawals AS own JOIN stored.named_deliveries USING (run_id) GROUP BY ALL
        ) AS taken ON delivered_in = name AND taken.episode_id = given.episode_id
            AND taken.clip IS NOT DISTINCT FROM given.clip""",
        ("stored.delivered_rows", "stored.named_deliveries", "stored.withdrawals"),
    ),
}
