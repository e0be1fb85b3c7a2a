"""Make a lost canonical file again, with the engine's own ingest.

That takes the source, the same transforms and the same build of the encoder. The encoder's settings
are those that the catalog recorded. The file is made
outside the workspace, and stored only if its hash is the one that was lost.
"""

import itertools
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from hflow.catalog import corrections, queries
from hflow.catalog.catalog import Catalog
from hflow.catalog.definition import Definition, numbers_in
from hflow.catalog.queries import Provenance
from hflow.catalog.records import Inputs, Registration, Result
from hflow.errors import PipelineError
from hflow.pipeline import Pipeline, define, load_pipeline
from hflow.run.executor import Executor
from hflow.run.jobs import Ingestion, Job
from hflow.run.sources.discovery import SourceFile
from hflow.run.sources.intake import kept_copies, take_in
from hflow.steps.identity import digest
from hflow.store import Location, Store, locate
from hflow.video.encoder import encoder_build
from hflow.video.pyav import require_current_pyav
from hflow.video.settings import PinnedEncoding


class Remaker:
    def __init__(
        self,
        catalog: Catalog,
        encoders: list[str],
        pipeline: Pipeline | Path | None,
        sources: Sequence[Location],
    ) -> None:
        """`encoders` are the builds known to have written the files. `sources` are searched too."""
        self._catalog, self._encoders = catalog, encoders
        self._given = load_pipeline(pipeline) if isinstance(pipeline, Path) else pipeline
        self._load = cache(load_pipeline)
        self._sources = sources

    def remake(self, hashes: list[str]) -> dict[str, str]:
        """Store the files of these hashes again. Says what stood in the way of any."""
        if not hashes:
            return {}
        reader = self._catalog.reader()
        lost = queries.provenance_of(reader, hashes)
        ids = {each.episode_id for each in lost}
        seen, kept = take_in(reader, None, episodes=ids), kept_copies(reader, ids)
        searched = take_in(reader, self._sources).files if self._sources else {}
        obstacles = {}
        for each in lost:
            own = each.episode_id
            copies = [*seen.files.get(own, ()), kept.get(own), *searched.get(own, ())]
            obstacles[each.sha256] = self._remake(each, seen.episodes[own], [*filter(None, copies)])
        return {sha256: " ".join(found) for sha256, found in obstacles.items() if found}

    def _remake(
        self, lost: Provenance, episode: Registration, sources: list[SourceFile]
    ) -> list[str]:
        definitions = self._definitions(lost)
        pipelines = [own for definition in definitions if (own := self._pipeline(definition))]
        missing = [] if sources else [_no_source(episode)]
        if not pipelines:
            missing.append(_no_transforms(definitions[0]))
        if missing:
            return missing + self._other_encoder()
        # An original and the file imported from it are one episode, but give different bytes.
        kinds = {bool(source.origin): source for source in reversed(sources)}
        for pipeline, source in itertools.product(pipelines, kinds.values()):
            result = self._ingest(lost, episode, source, pipeline)
            if not result.error and result.evidence["ingests"][0].get("sha256") == lost.sha256:
                return []
        if result.error:
            return [f"Making it again failed: {result.error}"]
        return self._other_encoder() or [_other_bytes(lost, definitions[0], define(pipeline))]

    def _definitions(self, lost: Provenance) -> list[Definition]:
        """One for each tuning of the encoder that its key has had, the likeliest first."""
        history = reversed(self._catalog.snapshot.activations)
        alike = [each for each in history if each.ingest.key == lost.step_key]
        tunings: dict[str, Definition] = {}
        for each in sorted(alike, key=lambda each: each.ingest.version != lost.version):
            tunings.setdefault(digest(each.ingest.parameters), each)
        return list(tunings.values())

    def _ingest(
        self, lost: Provenance, episode: Registration, source: SourceFile, pipeline: Pipeline
    ) -> Result:
        """Stores what it makes only if that is the file that was lost."""
        require_current_pyav("Making a lost file again")
        declared = Inputs.parse(lost.inputs).metadata
        job = Job(
            "rebuild",
            lost.episode_id,
            str(source),
            {name: value for name, value in declared.items() if value is not None},
            {},
            Ingestion(source, episode.source_sha256),
        )
        with tempfile.TemporaryDirectory(prefix="hflow-") as folder:
            events = Executor(pipeline, Store(locate(folder))).run(job)
            (result,) = (event for event in events if isinstance(event, Result))
            for made in result.evidence.get("ingests", ()):
                if made.get("sha256") == lost.sha256:
                    self._catalog.store.put(Path(folder, made["object"]), ".mcap")
        return result

    def _pipeline(self, definition: Definition) -> Pipeline | None:
        """One that ingests as `definition` did, whatever has become of its file's other parts."""
        encoding = PinnedEncoding.of(definition.ingest.parameters["encoding"])
        pipeline = Pipeline(definition.name, encoding=encoding, defaults=False)
        if definition.transforms:
            steps = (self._given or self._from_its_file(definition)).steps
            for transform in definition.transforms:
                if transform.name in steps:
                    pipeline.add(steps[transform.name])
        pinned, found = (d.ingest.parameters["transforms"] for d in (definition, define(pipeline)))
        return pipeline if digest(found) == digest(pinned) else None

    def _from_its_file(self, definition: Definition) -> Pipeline:
        for path in definition.paths_from(self._catalog.store.root.uri):
            with suppress(PipelineError):
                return self._load(path)
        return Pipeline(definition.name, defaults=False)

    def _other_encoder(self) -> list[str]:
        if not self._encoders or encoder_build() in self._encoders:
            return []
        return [
            f"The encoder build is missing: install the PyAV that has "
            f"{' or '.join(self._encoders)}, in place of {encoder_build()}."
        ]


def _no_source(episode: Registration) -> str:
    return (
        f"The source is missing: {episode.name} is gone or has changed. "
        "Name a folder that holds a copy with --source."
    )


def _no_transforms(definition: Definition) -> str:
    fields = definition.declared_fields
    wanted = ", ".join(
        f"{step.name} v{step.version}"
        + (f" with {step.parameters}" if step.parameters else "")
        + (f" that declares fields={list(fields[step.name])}" if fields[step.name] else "")
        for step in definition.transforms
    )
    return f"The transforms are missing: give a pipeline that has {wanted} with -p."


def _other_bytes(lost: Provenance, then: Definition, now: Definition) -> str:
    if then.ingest.code_hash != now.ingest.code_hash:
        return (
            "The transforms are missing: their code has changed under the same version. "
            "Give the code that ran, which the `steps` view keeps, with -p."
        )
    if numbers_in(lost.version)[0] != corrections.INGEST_VERSION:
        return (
            f"hflow-sdk {lost.release} made it, and this release ingests that recording "
            f"differently. Run `hflow rebuild` with hflow-sdk {lost.release}, which can make it."
        )
    return (
        "Made again, it has another hash, and so is not stored. Use the hflow-sdk and PyAV "
        "that wrote it, and see that no transform goes by chance or by the clock."
    )
