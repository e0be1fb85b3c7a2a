"""Make a lost canonical file again, with the engine's own ingest.

That takes the source, the same transforms and the same build of the encoder. The file is made
outside the workspace, and stored only if its hash is the one that was lost.
"""

import tempfile
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from hflow.catalog.catalog import Catalog
from hflow.catalog.definition import INGEST, Definition
from hflow.catalog.records import Result, Row
from hflow.errors import PipelineError
from hflow.pipeline import Pipeline, define, load_pipeline
from hflow.run.executor import Executor
from hflow.run.jobs import Job
from hflow.run.sources.discovery import SourceFile
from hflow.run.sources.originals import copies_of
from hflow.steps.identity import digest
from hflow.store import Location, Store, locate
from hflow.video.encoder import encoder_build
from hflow.video.settings import PRESETS, Encoding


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
        origins = reader.fetch(f"""
            SELECT DISTINCT ON (sha256) sha256, episode_id, step_key,
                concat_ws('#', source_uri, source_part) AS source_uri, source_sha256
            FROM stored.ingests JOIN stored.episodes USING (episode_id)
            WHERE {reader.among("sha256", hashes)}""")
        ids = {origin["episode_id"] for origin in origins}
        copies = copies_of(reader, self._catalog.store, ids, self._sources)
        obstacles = {o["sha256"]: self._remake(o, copies[o["episode_id"]]) for o in origins}
        return {sha256: " ".join(found) for sha256, found in obstacles.items() if found}

    def _remake(self, origin: Row, sources: list[SourceFile]) -> list[str]:
        history = self._catalog.snapshot.activations
        definition = next(d for d in reversed(history) if d.ingest.key == origin["step_key"])
        pipeline, other_encoder = self._pipeline(definition), self._other_encoder()
        missing = [] if sources else [_no_source(origin)]
        if not pipeline:
            missing.append(_no_transforms(definition))
        if missing or not pipeline:
            return missing + other_encoder
        # An original and the file imported from it are one episode, but give different bytes.
        for source in {bool(source.origin): source for source in reversed(sources)}.values():
            result = self._ingest(origin, source, pipeline)
            if not result.error and result.evidence["ingests"][0].get("sha256") == origin["sha256"]:
                return []
        if result.error:
            return [f"Making it again failed: {result.error}"]
        return other_encoder or [_other_bytes(definition, define(pipeline))]

    def _ingest(self, origin: Row, source: SourceFile, pipeline: Pipeline) -> Result:
        """Stores what it makes only if that is the file that was lost."""
        with tempfile.TemporaryDirectory(prefix="hflow-") as folder:
            trial = Store(locate(folder))
            job = Job(
                run_id="rebuild",
                episode_id=origin["episode_id"],
                source_uri=str(source),
                source_sha256=origin["source_sha256"],
                source=source,
                metadata={},
                steps=(INGEST,),
            )
            (result,) = (r for r in Executor(pipeline, trial).run(job) if isinstance(r, Result))
            for made in result.evidence.get("ingests", ()):
                if made.get("sha256") == origin["sha256"]:
                    self._catalog.store.put(Path(folder, made["object"]), ".mcap")
        return result

    def _pipeline(self, definition: Definition) -> Pipeline | None:
        """One that ingests as `definition` did, whatever has become of its file's other parts."""
        pipeline = Pipeline(definition.name, encoding=_encoding(definition), defaults=False)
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


def _encoding(definition: Definition) -> Encoding:
    settings = definition.ingest.parameters["encoding"]
    presets: dict[str, Any] = {x264[0]: name for name, x264 in PRESETS.items()}
    preset = presets.get(settings["preset"], Encoding.preset)
    return Encoding(preset, float(settings["crf"]), float(settings["keyframe_interval_s"]))


def _no_source(origin: Row) -> str:
    return (
        f"The source is missing: {origin['source_uri']} is gone or has changed. "
        "Name a folder that holds a copy with --source."
    )


def _no_transforms(definition: Definition) -> str:
    wanted = ", ".join(
        f"{step.name} v{step.version}" + (f" with {step.parameters}" if step.parameters else "")
        for step in definition.transforms
    )
    return f"The transforms are missing: give a pipeline that has {wanted} with -p."


def _other_bytes(then: Definition, now: Definition) -> str:
    if then.ingest.code_hash != now.ingest.code_hash:
        return (
            "The transforms are missing: their code has changed under the same version. "
            "Give the code that ran, which the `steps` view keeps, with -p."
        )
    return (
        "Made again, it has another hash, and so is not stored. Use the hflow-sdk and PyAV "
        "that wrote it, and see that no transform goes by chance or by the clock."
    )
