"""The workspace's objects and what is made from them. An address holds a hash, and never a path."""

import re
from pathlib import PurePosixPath
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Request, Response
from pydantic import FiniteFloat

from hflow.errors import NotFoundError
from hflow.store import Blob, Location, Store
from hflow.ui import depth
from hflow.ui.guard import SHARED, matches
from hflow.ui.media import frame_at, thumbnail
from hflow.ui.responses import UNCHANGING, by_range
from hflow.ui.server_state import ServerState, State

OBJECT = re.compile(r"([0-9a-f]{64})((?:\.[\w-]+)*)")
PICTURES = {".jpg": "image/jpeg", ".jpeg": "image/jpeg", ".png": "image/png"}
"""Any other artifact is only ever downloaded, since a step may have written a page or a script."""
BYTES = "application/octet-stream"
VIDEO_HELPING_BYTES = 1 << 19
"""A browser has six connections to a server, and a paused video would keep one of them."""
LogTime = Annotated[int, Query(ge=0, lt=2**63 - 1)]

router = APIRouter()


def canonical_file(state: ServerState, episode_id: str) -> Location:
    if not (sha256 := state.episode(episode_id)["sha256"]):
        raise NotFoundError(f"episode {episode_id} has no canonical file")
    return _object(state, f"{sha256}.mcap")


@router.get("/objects/{name}")
def stored_object(state: State, request: Request, name: str) -> Response:
    picture = PICTURES.get(PurePosixPath(name).suffix)
    headers = UNCHANGING if picture else {"Content-Disposition": "attachment"}
    return by_range(request, _open(state, name), picture or BYTES, headers)


@router.get("/objects/{name}/thumbnail")
def still(state: State, name: str) -> Response:
    try:
        picture = thumbnail(_object(state, name))
    except FileNotFoundError:
        raise NotFoundError(f"the workspace has no object {name}") from None
    return Response(picture, 200 if picture else 204, UNCHANGING, "image/jpeg")


@router.get("/objects/{name}/frame")
def frame(state: State, name: str, topic: str, at_ns: LogTime) -> Response:
    picture = frame_at(_object(state, name), topic, at_ns)
    return Response(picture, 200 if picture else 204, UNCHANGING, "image/jpeg")


@router.get("/objects/{name}/depth")
def depth_picture(state: State, name: str, topic: str, at_s: FiniteFloat) -> Response:
    """`at_s` is on the page's timeline."""
    picture = depth.picture_at(_object(state, name), topic, at_s)
    return Response(picture, 200 if picture else 204, UNCHANGING, "image/jpeg")


@router.get("/objects/{name}/video")
def video(state: State, request: Request, name: str, topic: str) -> Response:
    mp4 = state.media.video(_object(state, name), topic)
    return by_range(request, mp4, "video/mp4", helping_bytes=VIDEO_HELPING_BYTES)


@router.api_route(SHARED + "{key}/{name}", methods=["GET", "HEAD", "OPTIONS"])
def shared(state: State, request: Request, key: str, name: str) -> Response:
    """For Foxglove, which is given the key of one file and never the token."""
    if not matches(key, state.keys.for_file(name)):
        raise HTTPException(403, "this link has expired; take a new one from the episode's page")
    if request.method == "OPTIONS":
        return Response(status_code=204)
    return by_range(request, _open(state, name), BYTES, {"ETag": f'"{name}"'})


def _object(state: ServerState, name: str) -> Location:
    if not (parts := OBJECT.fullmatch(name)):
        raise NotFoundError(f"the workspace has no object {name}")
    if (key := Store.key_of(*parts.groups())) in state.revoked_objects():
        raise NotFoundError(f"the object {name} is of a revoked episode")
    return state.store / key


def _open(state: ServerState, name: str) -> Blob:
    try:
        return _object(state, name).open()
    except FileNotFoundError:
        raise NotFoundError(f"the workspace has no object {name}") from None
