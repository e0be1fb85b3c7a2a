"""The vision-language step, against a mock server."""

import base64
import email.utils
import json
import logging
import socket
import threading
import time
from pathlib import Path
from typing import Literal

import cloudpickle
import pytest
from models import mock_endpoint
from models.mock_endpoint import MODEL, Response, refuses, says
from pydantic import BaseModel, Field, RootModel, create_model
from support import CAMERA, ROOT, by_name, files_in, record, rows, steps_run

import hflow
from hflow import models, testing
from hflow.steps.evidence import as_evidence
from hflow.video.streams import StreamDecoder
from hflow.video.thumbnails import to_jpeg

pytestmark = pytest.mark.slow

KEY = "sk-test/0123456789abcdef"
TIDY = {"tidy": True, "mess": "none"}


class Tidiness(BaseModel):
    tidy: bool
    mess: Literal["none", "some"]
    things: list[str] = Field(default=["a default"])


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("HFLOW_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("hflow.models.questions.client.FIRST_WAIT_S", 0.001)
    with mock_endpoint.serving() as server:
        server.will(says(TIDY))
        yield server


def tidiness(server, prompt="Is it tidy?", endpoint=None, **options):
    endpoint = models.Endpoint(**{"url": server.url, "model": MODEL, **(endpoint or {})})
    return models.ask(endpoint, "tidiness", prompt, Tidiness, **{"frames": 1, **options})


def with_step(step):
    pipeline = hflow.Pipeline("test", defaults=False)
    pipeline.add(step)
    return pipeline


def call(step, path):
    """As a worker would."""
    with hflow.Episode.open(path) as episode:
        return as_evidence(step(episode, **{name: make() for name, make in step.setup.items()}))


@pytest.fixture
def fold(originals):
    return originals / "a.mcap"


def test_an_answer_is_stored_as_a_models_with_its_tokens(server, fold, workspace):
    server.will(says(TIDY | {"things": ["cup", "café"]}))
    workspace.run(fold, with_step(tidiness(server, "Tidy after {task}? {}", frames=3)), workers=0)
    (request,) = server.requests
    assert (request.path, request.authorization) == ("/v1/chat/completions", None)
    assert (request.body["max_tokens"], request.body["temperature"]) == (512, 0)
    form = request.body["response_format"]["json_schema"]
    assert form["strict"] and form["schema"]["required"] == ["tidy", "mess", "things"]
    (question,) = request.parts("text")
    assert question == (
        'Tidy after fold? {} Reply in JSON, with the fields "tidy" (true or false), '
        '"mess" ("none" or "some"), "things" ({"items": {"type": "string"}, "type": "array"}).'
    )
    pictures = {base64.b64decode(p["url"].partition(",")[2]) for p in request.parts("image_url")}
    assert [picture[:2] for picture in pictures] == [b"\xff\xd8"] * 3
    columns = "model_tidy, model_mess, model_things, tidiness_input_tokens, tidiness_output_tokens"
    found = workspace.sql(f"SELECT {columns} FROM episodes").fetchall()
    assert found == [(True, "none", '["cup", "café"]', 100, 7)]
    by_step = "SELECT DISTINCT step, model FROM measurements ORDER BY step"
    assert workspace.sql(by_step).fetchall() == [("ingest", None), ("tidiness", MODEL)]
    assert rows(workspace, "FROM labels") == []
    with pytest.raises(hflow.HflowError, match="cannot be labelled"):
        workspace.label("a", {"model_tidy": False})


def test_the_first_middle_and_last_frames_are_shown_in_order(server, fold):
    call(tidiness(server, frames=3), fold)
    with hflow.Episode.open(fold) as episode:
        every = [to_jpeg(frame.array, 512) for frame in episode.frames(CAMERA)]
    (request,) = server.requests
    shown = [base64.b64decode(p["url"].partition(",")[2]) for p in request.parts("image_url")]
    assert [every.index(picture) for picture in shown] == [0, len(every) // 2, len(every) - 1]


def test_each_of_several_cameras_is_named_before_its_frames(server, tmp_path):
    both = testing.make_episode(tmp_path / "both.mcap", cameras=("front", "wrist"))
    call(tidiness(server, frames=2), both)
    *shown, _ = server.requests[0].body["messages"][0]["content"]
    assert [part.get("text", "picture") for part in shown] == [
        *("Camera /camera/front/compressed:", "picture", "picture"),
        *("Camera /camera/wrist/compressed:", "picture", "picture"),
    ]


def test_what_was_not_said_is_not_measurable(server, fold):
    server.will(says(f"<think>Hm.</think>\n```json\n{json.dumps(TIDY)}\n```", counted=False))
    evidence = call(tidiness(server), fold)
    assert evidence["model_tidy"] is True
    assert evidence["model_things"] is evidence["tidiness_input_tokens"] is None


def test_nested_and_optional_fields_are_asked_for_and_stored(server, fold):
    class Room(BaseModel):
        people: int | None = Field(description="in view")
        table: Tidiness

    server.will(says({"people": None, "table": TIDY}))
    evidence = call(models.ask(models.Endpoint(server.url, MODEL), "room", "Look.", Room), fold)
    question = server.requests[0].parts("text")[-1]
    assert '"people" (a whole number or null: in view)' in question
    assert '"enum": ["none", "some"]' in question
    assert evidence["model_people"] is None
    assert json.loads(evidence["model_table"])["mess"] == "none"


def test_nothing_is_asked_without_the_field_or_the_camera(server, fold):
    assert "episode's scene" in call(tidiness(server, "Is {scene} tidy?"), fold).why_not
    assert "no such camera" in call(tidiness(server, cameras="/head/*"), fold).why_not
    assert server.requests == []


@pytest.mark.parametrize(
    ("response", "message"),
    [
        (says("Yes, it is tidy."), "no Tidiness .Invalid JSON.*Yes, it is tidy"),
        (says({"tidy": "perhaps", "mess": "none"}), "tidy: Input should be a valid boolean"),
        (says({"tidy": True}), "mess: Field required"),
        (says(""), "no Tidiness"),
        (says('{"tidy": tr', finish="length"), "cut short.*max_tokens"),
        (says(TIDY, model="judge-2"), "answered as 'judge-2'.*revision='judge-2'"),
        (Response(200, "<html>Log in</html>"), "no chat completion .<html>"),
        (Response(200, {"choices": []}), "no chat completion"),
        (Response(200, "x" * (5 << 20)), "over 4 MiB"),
        (Response(307, "", {"Location": "/elsewhere"}), "answered 307"),
        (refuses(400, "too many images"), "400 .too many images"),
        (refuses(401), "401.*key_variable"),
        (refuses(429, Retry_After="3600"), "a pause of 3,600 s"),
    ],
)
def test_a_bad_reply_fails_at_once(server, fold, response, message):
    server.will(response)
    with pytest.raises(hflow.HflowError, match=message):
        call(tidiness(server), fold)
    assert len(server.requests) == 1


def test_a_reply_that_does_not_parse_passes_no_gate(server, fold, workspace):
    pipeline = with_step(tidiness(server))
    pipeline.gate("untidy", "model_tidy", if_unmeasurable="pass")
    server.will(says("true"), says(TIDY))
    assert not workspace.run(fold, pipeline, workers=0).succeeded
    assert by_name(workspace, "status, model_tidy")["a"] == {
        "status": "pending",
        "model_tidy": None,
    }
    assert workspace.run(fold, pipeline, workers=0).succeeded
    assert by_name(workspace, "status, model_tidy")["a"] == {"status": "ok", "model_tidy": True}


def test_passing_troubles_are_retried_so_many_times(server, fold):
    server.will(refuses(503), None, refuses(429, Retry_After="soon"), says(TIDY))
    assert call(tidiness(server), fold)["model_tidy"] is True
    server.will(refuses(500, "out of memory"))
    with pytest.raises(hflow.HflowError, match=r"out of memory\) on the last of 3 tries"):
        call(tidiness(server, endpoint={"retries": 2}), fold)
    assert len(server.requests) == 3


def test_retry_after_is_honoured_in_seconds_and_as_a_date(server, fold):
    def until_a_date(request):
        date = email.utils.formatdate(int(request.time_s) + 1, usegmt=True)
        return refuses(503, Retry_After=date)

    server.will(refuses(429, Retry_After="0.3"), until_a_date, says(TIDY))
    call(tidiness(server), fold)
    first, second, third = (request.time_s for request in server.requests)
    assert second >= first + 0.3
    assert third >= int(second) + 1


def test_a_silent_or_absent_server_is_given_up_on(server, fold):
    server.will(lambda request: server.ended.wait() and None)
    with pytest.raises(hflow.HflowError, match=r"no answer in 0\.05 s on the last of 2 tries"):
        call(tidiness(server, endpoint={"timeout_s": 0.05, "retries": 1}), fold)
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unheard.getsockname()[1]}/v1"
        with pytest.raises(hflow.HflowError, match="out of reach"):
            call(tidiness(server, endpoint={"url": url}), fold)


def test_a_server_on_loopback_is_not_reached_through_a_proxy(server, fold, monkeypatch):
    with mock_endpoint.serving() as proxy:
        proxy.will(refuses(403))
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("all_proxy", proxy.url.replace("http", "socks5"))
        assert call(tidiness(server), fold)["model_tidy"] is True


def test_spans_become_shares_and_intervals(server, tmp_path):
    path = record(tmp_path / "gap.mcap", duration_s=6, faults=[testing.Gap(2, 2, topic=CAMERA)])
    held, empty = ({"handling": flag, "object": "cup" * flag} for flag in (True, False))
    server.will(says(held), says(held), says(held), says(empty))
    evidence = call(
        models.handling(models.Endpoint(server.url, MODEL, concurrency=1), every_s=1), path
    )
    assert evidence["model_handling_share"] == pytest.approx(0.75, abs=0.03)
    assert evidence["handling_input_tokens"] == 100 * len(server.requests) == 400
    start_ns = evidence.intervals[0].start_ns
    spans = [
        [round((t - start_ns) / 1e9) for t in (i.start_ns, i.end_ns)] for i in evidence.intervals
    ]
    assert spans == [[0, 2], [4, 5]]
    lines = evidence.artifacts["handling.jsonl"].splitlines()
    assert [json.loads(line)["answer"] for line in lines] == [held, held, held, empty]


def test_workers_together_keep_to_the_concurrency(server, recordings, workspace):
    under_way, counts, both = [], [], threading.Event()

    def slowly(request):
        under_way.append(request)
        counts.append(len(under_way))
        if len(under_way) > 1:
            both.set()
        both.wait(30)
        time.sleep(0.05)
        under_way.pop()
        return says(TIDY)

    server.will(slowly)
    step = tidiness(server, endpoint={"concurrency": 2}, every_s=0.25)
    assert workspace.run(recordings, with_step(step), workers=2).succeeded
    assert len(counts) > 20
    assert max(counts) == 2


def test_no_more_is_asked_after_a_failure(server, fold):
    server.will(says(TIDY), says("no idea"), says(TIDY))
    with pytest.raises(hflow.HflowError, match="no idea"):
        call(tidiness(server, endpoint={"concurrency": 1}, every_s=0.2), fold)
    assert len(server.requests) == 2


def test_the_key_is_sent_and_kept_nowhere(server, recordings, workspace, monkeypatch, caplog):
    caplog.set_level(logging.DEBUG)
    pipeline = with_step(tidiness(server, endpoint={"key_variable": "JUDGE_KEY"}))
    monkeypatch.setenv("JUDGE_KEY", f"{KEY}\n")
    echoes = refuses(401, f"Wrong: {KEY}"), says(f"I saw {KEY}"), says(TIDY | {"things": [KEY]})
    for echo in echoes:
        server.will(echo)
        workspace.run(recordings / "a.mcap", pipeline, workers=0)
        assert server.requests[0].authorization == f"Bearer {KEY}"
    tables = rows(workspace, "SHOW TABLES")
    stored = str([rows(workspace, f"FROM {table['name']}") for table in tables])
    assert all(text in stored for text in ("Wrong: [key]", "I saw [key]", '["[key]"]'))
    places = stored, caplog.text, files_in(workspace.uri), cloudpickle.dumps(pipeline)
    assert KEY[8:] not in str(places)
    for value, message in (("", "is not set"), (f"{KEY}\n{KEY}", "a line break")):
        monkeypatch.setenv("JUDGE_KEY", value)
        with pytest.raises(hflow.HflowError, match=message):
            call(pipeline.steps["tidiness"], recordings / "a.mcap")


@pytest.mark.parametrize(
    "mistake",
    [
        {"key_variable": KEY},
        {"url": f"http://me:{KEY[8:]}@127.0.0.1/v1"},
        {"url": f"http://127.0.0.1/v1?key={KEY}"},
        {"url": KEY},
        {"url": None},
        {"model": ""},
        {"concurrency": 0},
        {"timeout_s": 0},
        {"options": {"stream": True}},
        {"options": {"api_key": KEY}},
        {"options": KEY},
    ],
)
def test_a_mistaken_endpoint_is_refused_without_repeating_a_key(mistake):
    with pytest.raises(hflow.HflowError) as refusal:
        models.Endpoint(**{"url": "http://127.0.0.1/v1", "model": MODEL, **mistake})
    assert KEY[8:] not in str(refusal.value)


def test_the_model_and_the_prompt_are_in_the_key_and_the_address_is_not(server, fold, workspace):
    def reruns(**changes):
        report = workspace.run(fold, with_step(tidiness(server, **changes)), workers=0)
        assert report.succeeded
        return "tidiness" in steps_run(workspace, report)

    assert reruns()
    assert not reruns(endpoint={"url": f"{server.url}/2", "key_variable": "K", "timeout_s": 5})
    assert reruns(prompt="Is it neat?")
    assert reruns(endpoint={"options": {"temperature": None, "seed": 1}})
    assert {"seed", "temperature"} & set(server.requests[-1].body) == {"seed"}
    server.will(says(TIDY, model="judge-1-2026-03"))
    assert reruns(endpoint={"revision": "judge-1-2026-03"})
    assert not reruns()


def like_openai(request):
    """As its reasoning models answer, in its own words."""
    body, form = request.body, request.body["response_format"]["json_schema"]
    if "max_tokens" in body:
        return refuses(
            400,
            "Unsupported parameter: 'max_tokens' is not supported with this model. "
            "Use 'max_completion_tokens' instead.",
        )
    if body.get("temperature", 1) != 1:
        return refuses(
            400,
            "Unsupported value: 'temperature' does not support 0 with this model. "
            "Only the default (1) value is supported.",
        )
    if form.get("strict") and not all(map(is_strict, nodes_of(form["schema"]))):
        return refuses(400, "Invalid schema for response_format 'answer'")
    return says(TIDY) if body["max_completion_tokens"] > 1000 else says("", finish="length")


def nodes_of(value):
    if isinstance(value, dict):
        yield value
    for inner in value.values() if isinstance(value, dict) else value:
        yield from nodes_of(inner) if isinstance(inner, dict | list) else ()


def is_strict(node):
    if node.get("type") == "object":
        return node.get("additionalProperties") is False and node["required"] == [
            *node["properties"]
        ]
    return "default" not in node and ("$ref" not in node or len(node) == 1)


def test_a_request_is_reworded_once_for_a_model_that_refuses_the_defaults(server, fold):
    server.will(like_openai)
    evidence = call(tidiness(server, every_s=1, endpoint={"concurrency": 1}), fold)
    assert evidence["model_tidy_share"] == 1
    assert len(server.requests) == 2 + evidence["tidiness_input_tokens"] // 100 > 3
    assert server.requests[-1].body["response_format"]["json_schema"]["strict"]


@pytest.mark.parametrize("limit", ["max_tokens", "max_completion_tokens"])
def test_a_users_own_options_keep_their_values(server, fold, limit):
    server.will(like_openai)
    call(tidiness(server, endpoint={"options": {limit: 2000}}), fold)
    assert server.requests[-1].body["max_completion_tokens"] == 2000
    with pytest.raises(hflow.HflowError, match="'temperature' does not support"):
        call(tidiness(server, endpoint={"options": {limit: 2000, "temperature": 0.2}}), fold)


class Thing(BaseModel):
    name: str = "cup"


@pytest.mark.parametrize(
    ("field", "can_be_strict"),
    [
        ((list[Thing], []), True),
        ((Thing, Field(Thing(), description="the nearest")), True),
        ((Thing | None, None), True),
        ((dict[str, int], {}), False),
        ((object, None), False),
    ],
)
def test_a_schema_is_strict_wherever_it_can_be(server, fold, field, can_be_strict):
    server.will(like_openai)
    answer = create_model("Answer", tidy=(bool, ...), more=field)
    assert call(models.ask(models.Endpoint(server.url, MODEL), "q", "?", answer, frames=1), fold)[
        "model_tidy"
    ]
    form = server.requests[-1].body["response_format"]["json_schema"]
    assert (len(server.requests), "strict" in form) == (3, can_be_strict)


def test_a_server_that_refuses_strictness_gets_the_plain_schema(server, fold):
    server.will(refuses(422, "json_schema.strict: extra inputs are not permitted"), says(TIDY))
    assert call(tidiness(server), fold)["model_tidy"]
    form = server.requests[-1].body["response_format"]["json_schema"]
    assert form == {"name": "answer", "schema": Tidiness.model_json_schema()}


def test_a_questions_key_is_the_one_that_the_first_release_gave_it(server, fold, workspace):
    """Or else an upgrade would pay for every answer again."""
    server.will(says({"caption": "a cup"}))
    step = models.caption(models.Endpoint(server.url, MODEL), frames=1)
    workspace.run(fold, with_step(step), workers=0)
    (found,) = rows(workspace, "FROM steps WHERE step = 'caption'")
    assert found["step_key"] == "3bf4043984d7e782"


def test_disagreements_are_listed_until_a_person_has_looked(server, tmp_path, workspace):
    for seed, (name, success) in enumerate({"agreed": "yes", "doubted": "no", "open": ""}.items()):
        record(
            tmp_path / f"in/{name}.mcap", seed=seed, metadata={"task": "fold", "success": success}
        )
    server.will(says({"end_state": "It is folded.", "success": True}))
    pipeline = with_step(models.outcome(models.Endpoint(server.url, MODEL)))
    workspace.run(tmp_path / "in", pipeline, workers=0)
    recipe = (ROOT / "catalog/outcome_disagreements.sql").read_text()
    (row,) = rows(workspace, recipe)
    assert (Path(row["source_uri"]).stem, row["success"]) == ("doubted", False)
    workspace.label("doubted", {"success": False})
    assert rows(workspace, recipe) == []
    workspace.label("doubted", {"success": True})
    assert steps_run(workspace, workspace.run(None, pipeline, workers=0)) == {}


def test_ready_questions_reach_workers_by_value(server, fold, workspace):
    server.will(says({"end_state": "Folded.", "success": True, "caption": "An arm."}))
    judge, pipeline = models.Endpoint(server.url, MODEL), hflow.Pipeline("test", defaults=False)
    pipeline.add(models.outcome(judge))
    pipeline.add(models.caption(judge), prefix="front_", cameras=CAMERA)
    pipeline.add(models.caption(judge), prefix="head_", cameras="/head/*")
    assert workspace.run(fold, pipeline, workers=1).succeeded
    found = workspace.sql("SELECT model_success, front_model_caption FROM episodes").fetchall()
    assert found == [(True, "An arm.")]
    assert len(server.requests) == 2


def test_only_the_frames_from_a_keyframe_to_a_sample_are_decoded(
    server, tmp_path, workspace, pipeline, monkeypatch
):
    workspace.run(record(tmp_path / "long.mcap", duration_s=10), pipeline, workers=0)
    fed, feed = [], StreamDecoder.feed
    monkeypatch.setattr(StreamDecoder, "feed", lambda *given: fed.append(1) or feed(*given))
    call(tidiness(server, frames=3), workspace.show("long").uri)
    assert 3 <= len(fed) <= 1 + 15 + 15  # of 150, with a keyframe every 15


def test_a_period_gives_one_key_however_it_is_written(server, fold, workspace):
    server.will(says({"handling": False, "object": ""}))
    judge = models.Endpoint(server.url, MODEL)
    workspace.run(fold, with_step(models.handling(judge)), workers=0)
    again = workspace.run(fold, with_step(models.handling(judge, every_s=2)), workers=0)
    assert steps_run(workspace, again) == {}


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ({"answer": RootModel[bool]}, "a pydantic model with fields"),
        ({"answer": dict}, "a pydantic model with fields"),
        ({"answer": create_model("Form", état=bool)}, "'model_état' cannot be a name"),
        ({"cameras": []}, "cameras must be"),
        ({"cameras": None}, "cameras must be"),
        ({"frames": 0}, "frames must be"),
    ],
)
def test_a_mistaken_question_is_refused_before_any_is_paid_for(mistake, message):
    judge = models.Endpoint("http://127.0.0.1/v1", MODEL)
    with pytest.raises(hflow.HflowError, match=message):
        models.ask(judge, "tidiness", "Is it tidy?", **{"answer": Tidiness, **mistake})


def test_each_interval_of_an_earlier_step_is_named_by_the_model(server, fold, workspace):
    server.will(says({"subtask": "pick up the cup"}))
    pipeline = hflow.Pipeline("test", defaults=False)

    @pipeline.label(version=1)
    def segments(episode):
        middle_ns = (episode.start_ns + episode.end_ns) // 2
        evidence = hflow.Evidence().add_interval("segment", episode.start_ns, middle_ns)
        return evidence.add_interval("segment", middle_ns, episode.end_ns)

    pipeline.add(models.subtasks(models.Endpoint(server.url, MODEL)))
    assert workspace.run(fold, pipeline, workers=0).succeeded
    query = "SELECT start_ns, end_ns, text, origin FROM annotations WHERE name = '{}' ORDER BY 1"
    spans, named = (workspace.sql(query.format(n)).fetchall() for n in ("segment", "model_subtask"))
    assert named == [(*span[:2], "pick up the cup", "model") for span in spans]
    assert len(spans) == len(server.requests) == 2
