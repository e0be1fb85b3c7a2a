"""A server of chat completions on loopback, which answers as a test tells it to."""

import json
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

MODEL = "judge-1"


@dataclass
class Response:
    status: int = 200
    body: object = ""
    headers: dict = field(default_factory=dict)


def says(content, *, model=MODEL, finish="stop", counted=True):
    text = content if isinstance(content, str) else json.dumps(content)
    body = {"model": model, "choices": [{"message": {"content": text}, "finish_reason": finish}]}
    return Response(
        200, body | {"usage": {"prompt_tokens": 100, "completion_tokens": 7}} if counted else body
    )


def refuses(status, message="no", **headers):
    return Response(status, {"error": {"message": message}}, headers)


@dataclass
class Request:
    path: str
    authorization: str | None
    body: dict
    time_s: float

    def parts(self, kind):
        return [part[kind] for part in self.body["messages"][0]["content"] if part["type"] == kind]


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request = Request(self.path, self.headers["Authorization"], body, time.time())
        if not (response := self.server.respond(request)):
            return  # hangs up
        text = response.body if isinstance(response.body, str) else json.dumps(response.body)
        with suppress(ConnectionError):
            self.send_response(response.status)
            for name, value in response.headers.items():
                self.send_header(name.replace("_", "-"), value)
            self.end_headers()
            self.wfile.write(text.encode())

    def log_message(self, *arguments):
        pass


class Server(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.requests, self.script = [], []
        self.ended, self._lock = threading.Event(), threading.Lock()

    def will(self, *script):
        """Responses in turn, and the last for ever. A function is given the request."""
        self.requests, self.script = [], script

    def respond(self, request):
        with self._lock:
            response = self.script[min(len(self.requests), len(self.script) - 1)]
            self.requests.append(request)
        return response(request) if callable(response) else response


@contextmanager
def serving():
    with Server() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.ended.set()
            server.shutdown()
