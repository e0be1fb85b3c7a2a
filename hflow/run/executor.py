"""The one routine that runs steps on an episode, whichever process or machine calls it."""

import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from hflow.catalog.definition import Definition
from hflow.catalog.records import Inputs, Result
from hflow.catalog.watched_metadata import WatchedMetadata
from hflow.episode import Episode
from hflow.episode.threads import Cores
from hflow.errors import PipelineError, StoreError, cause_of
from hflow.pipeline import Pipeline, define
from hflow.run import stored_evidence
from hflow.run.ingest import Ingester
from hflow.run.jobs import Job, Started, Upstream, open_canonical
from hflow.run.transform_fields import TransformFields
from hflow.steps import Step
from hflow.steps.evidence import as_evidence
from hflow.store import Store

FIRST_RETRY_DELAY_S, LONGEST_RETRY_DELAY_S = 0.25, 30.0


class Executor:
    def __init__(
        self,
        pipeline: Pipeline,
        store: Store,
        on_error: Callable[[BaseException], None] = lambda error: None,
        cores: Cores | None = None,
        definition: Definition | None = None,
    ) -> None:
        """The `definition` of a pipeline that was sent by value is made where its source is."""
        self.definition = definition or define(pipeline)
        self._steps, self._store, self._on_error = pipeline.steps, store, on_error
        parameters, declared = self.definition.ingest.parameters, self.definition.declared_fields
        self._ingester = Ingester(
            store, parameters, declared, self._transform, pipeline.encoding, cores
        )
        self._resources: dict[Callable[[], Any], Any] = {}
        self._used = {name for step in self.definition.steps for name in step.uses}

    def run(self, job: Job) -> Iterator[Started | Result]:
        """Yields a `Started` before each attempt, and a `Result` for each step that can run."""
        with ExitStack() as open_files:
            opened: list[Episode] = []

            def episode() -> Episode:
                assert job.canonical is not None
                if not opened:
                    opened.append(
                        open_canonical(self._store, job.canonical, job.metadata, job.labels)
                    )
                    open_files.enter_context(opened[0])
                return opened[0]

            while not job.is_done:
                if not self._can_start(job):
                    job = job.advanced()
                    continue
                result = self.blank_result(job)
                yield from self._attempt(job, result, episode)
                job, is_final = self.after(job, result)
                if is_final:
                    yield result

    def blank_result(self, job: Job) -> Result:
        """For what comes next in the job."""
        step = self.definition.ingest if job.ingestion else self.definition.step(job.steps[0])
        result = Result(job.episode_id, step.name, step.key, step.version, step.code_hash)
        result.attempts, result.made_on = job.attempt, job.canonical
        result.inputs = Inputs({}, {}, step.references).as_text()
        result.replaces_for = job.replaces.get(step.name)
        return result

    def after(self, job: Job, result: Result) -> tuple[Job, bool]:
        """The job that remains after an attempt, and whether that was the step's last."""
        if job.ingestion:
            return replace(job.advanced(), canonical=result.canonical), True
        if result.error and job.attempt <= self._steps[result.step].retries:
            return replace(job, attempt=job.attempt + 1), False
        if not result.error and result.step in self._used:
            evidence = stored_evidence.restore(vars(result), result.evidence, self._store)
            job = replace(
                job, upstream={**job.upstream, result.step: Upstream(job.run_id, evidence)}
            )
        return job.advanced(), True

    def _can_start(self, job: Job) -> bool:
        if job.ingestion:
            return True
        return bool(job.canonical) and set(self._steps[job.steps[0]].uses) <= job.upstream.keys()

    def _attempt(
        self, job: Job, result: Result, episode: Callable[[], Episode]
    ) -> Iterator[Started]:
        if job.attempt > 1:
            time.sleep(min(FIRST_RETRY_DELAY_S * 2 ** (job.attempt - 2), LONGEST_RETRY_DELAY_S))
        yield Started(job)
        start = time.perf_counter()
        try:
            if job.ingestion:
                self._ingester.run(job, job.ingestion, result)
            else:
                step = self._steps[result.step]
                resources = self._set_up(step)
                if step.timeout_s:  # a slow set-up does not count against it
                    yield Started(job, step.timeout_s)
                self._call(step, job, episode(), resources, result)
        except StoreError:
            raise
        except (Exception, SystemExit) as error:
            result.evidence, result.traceback = {}, traceback.format_exc()
            result.error = ": ".join([*getattr(error, "__notes__", ()), cause_of(error)])
            self._on_error(error)
        result.seconds = time.perf_counter() - start

    def _call(
        self, step: Step, job: Job, episode: Episode, resources: dict[str, Any], result: Result
    ) -> None:
        """What a step is given is its own to change or close."""
        metadata = episode.metadata
        assert isinstance(metadata, WatchedMetadata)
        metadata.read.clear()
        upstream = {name: job.upstream[name] for name in step.uses}
        try:
            with ExitStack() as copies:
                earlier = {
                    name: copies.enter_context(stored_evidence.lent(used.evidence))
                    for name, used in upstream.items()
                }
                given = stored_evidence.with_series(episode._lent(), earlier.values())
                evidence = as_evidence(step(given, **earlier, **resources))
                stored_evidence.record(result, evidence, step, episode, self._store)
        finally:
            runs = {name: used.run_id for name, used in upstream.items()}
            references = self.definition.step(step.name).references
            result.inputs = Inputs(metadata.read, runs, references).as_text()

    def _transform(self, fields: TransformFields, episode: Episode) -> Episode:
        for definition in self.definition.transforms:
            step = self._steps[definition.name]
            try:
                episode = step(fields.shown_to(step.name, episode._lent()), **self._set_up(step))
                if not isinstance(episode, Episode):
                    raise PipelineError(
                        f"it returned {episode!r:.40}. Edits leave an episode as it is and "
                        "give a new one, so return that: return episode.trim(start_s=1)"
                    )
            except Exception as error:
                error.add_note(f"in transform {step.name}")
                raise
        return episode._with_metadata_view(None)

    def _set_up(self, step: Step) -> dict[str, Any]:
        for make in step.setup.values():
            if make not in self._resources:
                self._resources[make] = make()
        return {name: self._resources[make] for name, make in step.setup.items()}
