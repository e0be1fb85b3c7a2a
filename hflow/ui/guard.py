"""Who may ask, and what a browser may do with the answer.

The token travels in the page's address and requests, and never in a cookie, which a browser would
also send to every other port of the machine. A file's key opens that one file and nothing else.
"""

import hmac
import html
import re
import secrets

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

LOOPBACK_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", re.IGNORECASE)
"""With any port, since a tunnel may have another."""
FOXGLOVE = "https://app.foxglove.dev"
ASSETS, SHARED = "/static/", "/shared/"
"""Paths that need no token: the wheel's own files, and files whose address holds their key."""
EMPTY_STYLE = "'sha256-47DEQpj8HBSa+/TImW+5JCeuQeRkm5NMpJWZG3hSuFU='"
"""Plotly adds its rules to an empty style element. Its style for maps stays blocked."""
HEADERS = {
    "Content-Security-Policy": (
        f"default-src 'none'; script-src 'self'; style-src 'self' {EMPTY_STYLE}; img-src 'self'; "
        "media-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; "
        "frame-ancestors 'none'"
    ),
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}
FOR_FOXGLOVE = {
    "Access-Control-Allow-Origin": FOXGLOVE,
    "Access-Control-Allow-Methods": "GET, HEAD",
    "Access-Control-Allow-Headers": "Range, If-Range",
    "Access-Control-Allow-Private-Network": "true",
    "Access-Control-Expose-Headers": "Accept-Ranges, Content-Length, Content-Range, ETag",
}
REFUSAL_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>hflow</title>
<link rel="icon" href="/static/logo.svg">
<link rel="stylesheet" href="/static/styles/theme.css">
<link rel="stylesheet" href="/static/styles/parts.css">
<main><div class="empty"><h2>This address does not work</h2><p class="muted">{why}</p></div></main>
</html>
"""


class Keys:
    """Made at start, and worthless once the server stops."""

    def __init__(self) -> None:
        self.token = secrets.token_hex(24)
        self._secret = secrets.token_bytes(32)

    def for_file(self, name: str) -> str:
        return hmac.new(self._secret, name.encode(), "sha256").hexdigest()[:32]


def matches(given: str, secret: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), secret.encode())


class Guard:
    def __init__(self, app: ASGIApp, keys: Keys) -> None:
        self._app, self._keys = app, keys

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = HEADERS | FOR_FOXGLOVE if scope["path"].startswith(SHARED) else HEADERS

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                given = MutableHeaders(scope=message)
                for name, value in headers.items():
                    given.setdefault(name, value)
            await send(message)

        objection = self._objection(request := Request(scope))
        answer = _refusal(request, objection) if objection else self._app
        await answer(scope, receive, send_with_headers)

    def _objection(self, request: Request) -> str | None:
        host, path = request.headers.get("host", ""), request.scope["path"]
        if not LOOPBACK_HOST.fullmatch(host):
            return "This page answers only to 127.0.0.1 and localhost."
        origins = [None, f"http://{host}", *[FOXGLOVE] * path.startswith(SHARED)]
        if request.headers.get("origin") not in origins:
            return "This page answers no other site."
        bearer = request.headers.get("authorization", "").removeprefix("Bearer ")
        token = bearer or request.query_params.get("token", "")
        if not (path.startswith((ASSETS, SHARED)) or matches(token, self._keys.token)):
            return "Open the address that hflow ui printed. It changes each time hflow ui starts."
        return None


def _refusal(request: Request, why: str) -> Response:
    """A page for a person, as when an old tab is reloaded, and JSON for a program."""
    if "text/html" in request.headers.get("accept", ""):
        return HTMLResponse(REFUSAL_PAGE.format(why=html.escape(why)), 403)
    return JSONResponse({"error": why}, 403)
