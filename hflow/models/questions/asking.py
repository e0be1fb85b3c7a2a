"""A step that shows a model some frames, asks it a question, and stores its answer."""

import base64
import json
import re
import threading
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

import numpy as np

from hflow.episode import Episode
from hflow.errors import PipelineError
from hflow.extras import needing
from hflow.models import sampling
from hflow.models.questions.endpoint import DEFAULT_OPTIONS, Endpoint
from hflow.models.questions.evidence import Answers, Span, SpanAnswer
from hflow.steps import Evidence, Step, step
from hflow.units import nanoseconds
from hflow.video.thumbnails import to_jpeg

if TYPE_CHECKING:
    from pydantic import BaseModel

    from hflow.models.questions.answers import Form
    from hflow.models.questions.client import Client

Part = dict[str, Any]
FOR_EVER_NS = 2**63 - 1
FIELD = re.compile(r"\{([^\W\d]\w*)\}")
"""Of the episode's metadata, in a prompt."""


def ask(
    endpoint: Endpoint,
    name: str,
    prompt: str,
    answer: "type[BaseModel]",
    *,
    frames: int = 4,
    every_s: float | None = None,
    during: str | None = None,
    width_px: int = 512,
    cameras: sampling.Cameras = "*",
    version: int | str = 1,
) -> Step:
    """Make a label step called `name` that puts a `prompt` to the model at `endpoint`.

    `answer` is a Pydantic model, and each of its fields is stored as `model_FIELD`. `{task}` in the
    prompt stands for the episode's task, and likewise for other metadata. See docs/models.md.

    - The model sees that many `frames` of each of the `cameras`, at most `width_px` wide. Cameras
      are topics or patterns.
    - With `every_s` it asks about each span of that length. For each boolean field it stores the
      share of time in which the field holds, and the intervals.
    - With `during`, the name of an earlier step, it asks about each of that step's intervals, and
      stores each field as an interval's text.
    - Raise `version` when the answer's validators change.
    """
    with needing("questions", "a vision-language step"):
        from hflow.models.questions.answers import Form, instruction

    if not isinstance(endpoint, Endpoint):
        raise PipelineError("a question needs an endpoint: hflow.models.Endpoint(url, model)")
    if not isinstance(prompt, str) or not prompt.strip():
        raise PipelineError(f"step {name}: the prompt is the question, as text")
    sampling.require_counts(frames=frames, width_px=width_px)
    if every_s is not None:
        sampling.require_durations(every_s=every_s)
        every_s = float(every_s)  # so that 2 and 2.0 give one key
    if every_s and during:
        raise PipelineError(f"step {name}: give every_s or during, and not both")
    form = Form(answer)
    record = Answers(name, form)
    measures = {} if during else record.shares if every_s else record.columns
    return step(
        "label",
        version=version,
        name=name,
        model=endpoint._identity,
        parameters={
            "prompt": prompt,
            "instruction": instruction(form.schema),
            "schema": json.dumps(form.schema),  # as text, since the order of fields matters
            "options": {**DEFAULT_OPTIONS, **endpoint.options},
            "frames": frames,
            "every_s": every_s,
            "width_px": width_px,
            "cameras": sampling.patterns_of(cameras),
        },
        setup={"client": lambda: _connect(endpoint), "record": lambda: record},
        uses=[during] if during else [],
        measures=[*measures.values(), *record.tokens],
    )(_ask)


def _connect(endpoint: Endpoint) -> "Client":
    with needing("questions", "a vision-language step"):
        from hflow.models.questions.client import Client
    return Client(endpoint)


def _ask(
    episode: Episode,
    client: "Client",
    record: Answers,
    *,
    prompt: str,
    instruction: str,
    schema: str,
    options: Mapping[str, Any],
    frames: int,
    every_s: float | None,
    width_px: int,
    cameras: sampling.Cameras,
    **earlier: Evidence,
) -> Evidence:
    if not (topics := sampling.cameras_of(episode, cameras)):
        return Evidence.not_measurable(sampling.NO_CAMERA)
    if lacking := [field for field in FIELD.findall(prompt) if not episode.metadata.get(field)]:
        return Evidence.not_measurable(f"the prompt needs the episode's {lacking[0]}")
    question = FIELD.sub(lambda field: episode.metadata[field[1]], prompt) + f" {instruction}"
    times_ns = np.unique(np.concatenate([episode.log_times(topic) for topic in topics]))
    spans = [*sampling.periods(times_ns, nanoseconds(every_s) if every_s else FOR_EVER_NS).items()]
    for used, evidence in earlier.items():
        if not (spans := sorted({(each.start_ns, each.end_ns) for each in evidence.intervals})):
            return Evidence.not_measurable(f"{used} found no interval to ask about")
    requests = (
        (span, _request(pictures, question, schema, options))
        for span in spans
        if (pictures := _pictures(episode, topics, span, frames, width_px))
    )
    if not (said := list(_answers(client, record.form, requests))):
        return Evidence.not_measurable(sampling.NO_FRAME)
    if earlier:
        return record.of_intervals(said)
    return record.over_time(said) if every_s else record.of_whole(said[0])


def _pictures(
    episode: Episode, topics: Sequence[str], span: Span, frames: int, width_px: int
) -> list[Part]:
    """In order, and with no times beside them, which a small model would give as its answer."""
    parts: list[Part] = []
    for topic in topics:
        times_ns = episode.log_times(topic)
        within = times_ns[slice(*np.searchsorted(times_ns, span))]
        shown = sampling.frames_of(episode, topic, sampling.spread(within, frames))
        pictures = [_picture(to_jpeg(frame.array, width_px)) for frame in shown]
        if pictures and len(topics) > 1:
            parts.append({"type": "text", "text": f"Camera {topic}:"})
        parts += pictures
    return parts


def _picture(jpeg: bytes) -> Part:
    url = f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}"
    return {"type": "image_url", "image_url": {"url": url}}


def _request(pictures: list[Part], question: str, schema: str, options: Mapping[str, Any]) -> Part:
    form = {"name": "answer", "schema": json.loads(schema)}
    request = {
        "messages": [{"role": "user", "content": [*pictures, {"type": "text", "text": question}]}],
        "response_format": {"type": "json_schema", "json_schema": form},
        **options,
    }
    return {name: value for name, value in request.items() if value is not None}


def _answers(
    client: "Client", form: "Form", requests: Iterable[tuple[Span, Part]]
) -> Iterator[SpanAnswer]:
    """In order. Only a few requests are made ahead, and none is sent after one has failed."""
    given_up, under_way = threading.Event(), deque[Future[SpanAnswer]]()
    failures: list[Exception] = []

    def answer(span: Span, request: Part) -> SpanAnswer:
        try:
            reply = client.complete(request, given_up)
            return SpanAnswer(span, form.read(reply), reply)
        except Exception as error:
            failures.append(error)
            given_up.set()
            raise failures[0] from None

    threads = ThreadPoolExecutor(client.endpoint.concurrency)
    try:
        for span, request in requests:
            under_way.append(threads.submit(answer, span, request))
            if len(under_way) > 2 * client.endpoint.concurrency:
                yield under_way.popleft().result()
        yield from (future.result() for future in under_way)
    finally:
        given_up.set()
        threads.shutdown(wait=False, cancel_futures=True)
