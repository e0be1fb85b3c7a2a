"""A real S3 server, SeaweedFS, that listens on loopback alone."""

import ctypes
import json
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from pathlib import Path

from obstore.exceptions import BaseError
from obstore.store import S3Store
from support import program

HOST, BUCKET, KEY, SECRET = "127.0.0.1", "tests", "test-key", "test-secret"
SERVICES = ("master", "volume", "filer", "s3")
PATIENCE_S = 120
PR_SET_PDEATHSIG = 1


def free_ports(count):
    with ExitStack() as stack:
        listeners = [stack.enter_context(socket.create_server((HOST, 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in listeners]


def environment(endpoint, keys=(KEY, SECRET)):
    """With keys given, a client asks no metadata service for them."""
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": keys[0],
        "AWS_SECRET_ACCESS_KEY": keys[1],
        "AWS_REGION": "us-east-1",
        "AWS_ALLOW_HTTP": "true",
        "AWS_EC2_METADATA_DISABLED": "true",
        "NO_PROXY": HOST,
    }


def client(endpoint, prefix=None, keys=(KEY, SECRET)):
    """For changing a bucket behind the product's back."""
    return S3Store(
        BUCKET,
        prefix=prefix,
        endpoint=endpoint,
        access_key_id=keys[0],
        secret_access_key=keys[1],
        region="us-east-1",
        client_options={"allow_http": True},
        retry_config={"max_retries": 0, "retry_timeout": timedelta(seconds=1)},
    )


@contextmanager
def serving(folder, keys=(KEY, SECRET)):
    """Gives the endpoint of a server that has one bucket."""
    weed = program("weed")
    flags = [f"{service}.port{kind}" for service in SERVICES for kind in ("", ".grpc")]
    ports = dict(zip(flags, free_ports(len(flags)), strict=True))
    user = {
        "name": "tests",
        "credentials": [{"accessKey": keys[0], "secretKey": keys[1]}],
        "actions": ["Read", "Write", "List"],
    }
    (folder / "users.json").write_text(json.dumps({"identities": [user]}))
    options = {
        **ports,
        "dir": ".",
        "ip": HOST,
        "ip.bind": HOST,
        "master.telemetry": "false",
        "master.raftHashicorp": "true",  # elects itself sooner
        "master.electionTimeout": "1s",
        "master.volumeSizeLimitMB": 1024,
        "volume.max": 16,
        "volume.minFreeSpace": "100MiB",
        "filer.localSocket": "filer.sock",
        "s3": "true",
        "s3.config": "users.json",
        "s3.localSocket": "s3.sock",
        "s3.port.iceberg": 0,
    }
    with (folder / "log").open("w") as log:
        server = subprocess.Popen(
            [weed, "-logtostderr", "server", *(f"-{k}={v}" for k, v in options.items())],
            cwd=folder,
            env={"WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"},  # or it waits 15 s to make more volumes
            preexec_fn=end_with_parent if sys.platform == "linux" else None,
            stdout=log,
            stderr=log,
        )
    try:
        endpoint = f"http://{HOST}:{ports['s3.port']}"
        folder_url = f"http://{HOST}:{ports['filer.port']}/buckets/{BUCKET}/"
        make_bucket = urllib.request.Request(folder_url, method="POST")
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        until_it_works(lambda: direct.open(make_bucket).close(), server, folder / "log")
        own = client(endpoint, keys=keys)
        until_it_works(lambda: own.put("ready", b"yes"), server, folder / "log")
        yield endpoint
    finally:
        server.kill()
        server.wait()
        for service in SERVICES:  # it has no option to put these elsewhere
            port = ports[f"{service}.port.grpc"]
            Path(f"/tmp/seaweedfs-{service}-grpc-{port}.sock").unlink(missing_ok=True)


def end_with_parent():
    """Even if the tests are killed."""
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)


def until_it_works(attempt, server, log):
    deadline = time.monotonic() + PATIENCE_S
    while True:
        try:
            return attempt()
        except (OSError, BaseError) as error:
            if server.poll() is not None or time.monotonic() > deadline:
                ending = log.read_text()[-4000:]
                raise RuntimeError(f"{server.args[0]} did not start:\n{ending}") from error
            time.sleep(0.2)
