"""Episodes on their way into a manifest. Each that falls out is noted, with why."""

from hflow.catalog.reader import Reader
from hflow.curate.bench import Bench
from hflow.units import plural


class Sieve(Bench):
    """Its tables are `kept`, which its user creates, and `left_out`."""

    def __init__(self, reader: Reader) -> None:
        super().__init__()
        self.reader = reader
        self.warnings: list[str] = []
        self._knows_duplicates = False
        self.run("CREATE TABLE left_out (episode_id VARCHAR, why VARCHAR)")

    def leave_out(self, query: str) -> None:
        """The query gives an episode_id and a reason, at most once for each kept episode."""
        self.run(f"""
            INSERT INTO left_out {query};
            DELETE FROM kept WHERE episode_id IN (SELECT episode_id FROM left_out)""")

    def fetch_duplicates(self) -> None:
        """Lay out `duplicates`, of the whole corpus."""
        if self._knows_duplicates:
            return
        self._knows_duplicates = True
        self.fetch("duplicates", self.reader, "SELECT episode_id, duplicate_group FROM duplicates")
        self.fetch("fingerprinted", self.reader, "SELECT DISTINCT episode_id FROM fingerprints")
        if count := self.count("kept ANTI JOIN fingerprinted USING (episode_id)"):
            self.warnings.append(
                f"duplicates cannot be found for {plural(count, 'episode')} with no fingerprint; "
                "run a pipeline that has the fingerprint check"
            )
