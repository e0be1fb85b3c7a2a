"""The episodes that look most like one, by one pass over the stored embeddings. It needs no model.

Each of the episode's cameras is matched with the other episode's most similar camera, whatever
their topics are called. Only vectors of one step and name are compared.
"""

from hflow.catalog.reader import Reader
from hflow.catalog.sql import literal


def embedded_topics(reader: Reader, episode_id: str) -> list[str | None]:
    query = "SELECT DISTINCT topic FROM stored.current_embeddings WHERE episode_id = ? ORDER BY 1"
    return [row["topic"] for row in reader.fetch(query, episode_id)]


def most_similar(
    reader: Reader, episode_id: str, limit: int, camera: str | None = None
) -> dict[str, float]:
    """Cosine similarities by episode, the highest first."""
    only = "true" if camera is None else f"topic = {literal(camera)}"
    query = f"""
        SELECT episode_id, round(avg(best), 4) AS similarity FROM (
            SELECT other.episode_id, max(list_dot_product(own.vector, other.vector)) AS best
            FROM stored.current_embeddings other
            JOIN (FROM stored.current_embeddings WHERE episode_id = $1 AND {only}) own
                USING (step_key, name)
            WHERE other.episode_id <> $1 AND len(own.vector) = len(other.vector)
            GROUP BY other.episode_id, step_key, name, own.topic
        ) GROUP BY episode_id ORDER BY similarity DESC, episode_id LIMIT $2"""
    return {row["episode_id"]: row["similarity"] for row in reader.fetch(query, episode_id, limit)}
