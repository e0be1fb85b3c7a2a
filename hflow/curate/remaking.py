"""Make a lost canonical file again, with the engine's own ingest.

That takes the source, the same transforms and the same build of the encoder. The file is made
outside the workspace, and stored only if its hash is the one that was lost.
"""

import os
import tempfile
from collections import defaultdict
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
from hflow.run.sources.discovery import Neighbours, SourceFile, find_recordings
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
        self._by_size = defaultdict(list)
        for file in find_recordings(sources, Neighbours()).mcap.values():
            self._by_size[file.stat.size_bytes].append(file.location)

    def remake(self, hashes: list[str]) -> dict[str, str]:
        """Store the files of these hashes again. Says what stood in the way of any."""
        if not hashes:
            return {}
        reader = self._catalog.reader()
        origins = reader.fetch(f"""
            SELECT DISTINCT ON (sha256) sha256, episode_id, step_key,
                source_uri, source_sha256, source_bytes, places
            FROM stored.ingests JOIN stored.episodes USING (episode_id) JOIN (
                SELECT episode_id, list_distinct(list(uri) || list(kept_uri)) AS places
                FROM sources GROUP BY episode_id
            ) USING (episode_id) WHERE {reader.among("sha256", hashes)}""")
        obstacles = {origin["sha256"]: self._remake(origin) for origin in origins}
        return {sha256: " ".join(found) for sha256, found in obstacles.items() if found}

    def _remake(self, origin: Row) -> list[str]:
        history = self._catalog.snapshot.activations
        definition = next(d for d in reversed(history) if d.ingest.key == origin["step_key"])
        source, pipeline = self._source(origin), self._pipeline(definition)
        missing = [_no_source(origin)] * (not source) + [_no_transforms(definition)] * (
            not pipeline
        )
        other_encoder = self._other_encoder()
        if not (source and pipeline):
            return missing + other_encoder
        with tempfile.TemporaryDirectory(prefix="hflow-") as folder:
            trial = Store(locate(folder))
            job = Job(
                run_id="rebuild",
                episode_id=origin["episode_id"],
                source_uri=source.location.uri,
                source_sha256=origin["source_sha256"],
                source=source,
                metadata={},
                steps=(INGEST,),
            )
            (result,) = (r for r in Executor(pipeline, trial).run(job) if isinstance(r, Result))
            if result.error:
                return [f"Making it again failed: {result.error}"]
            (made,) = result.evidence["ingests"]
            if made.get("sha256") != origin["sha256"]:
                return other_encoder or [_other_bytes(definition, define(pipeline))]
            self._catalog.store.put(Path(folder, made["object"]), ".mcap")
        return []

    def _source(self, origin: Row) -> SourceFile | None:
        for place in (*map(locate, origin["places"]), *self._by_size[origin["source_bytes"]]):
            with suppress(OSError):
                if place.sha256() == origin["source_sha256"]:
                    return SourceFile.at(place)
        return None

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
        for file in definition.files:
            path = Path(os.path.normpath(Path(self._catalog.store.root.uri, file)))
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
        "Name a folder that holds a copy with --sources."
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
