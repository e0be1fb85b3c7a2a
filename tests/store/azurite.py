"""Azurite, Microsoft's emulator of Azure's blob storage, on loopback alone."""

import base64
import hashlib
import hmac
import os
import subprocess
import sys
import urllib.request
from contextlib import contextmanager
from email.utils import formatdate

from store.seaweed import HOST, end_with_parent, free_ports, until_it_works
from support import program

ACCOUNT, CONTAINER = "tests", "tests"
KEY = base64.b64encode(b"the key of the test account").decode()


def environment(endpoint):
    """With a key given, a client asks no metadata service for one."""
    return {
        "AZURE_STORAGE_ENDPOINT": endpoint,
        "AZURE_STORAGE_ACCOUNT_NAME": ACCOUNT,
        "AZURE_STORAGE_ACCOUNT_KEY": KEY,
        "NO_PROXY": HOST,
    }


@contextmanager
def serving(folder):
    """Gives the endpoint of an account that has one container."""
    (port,) = free_ports(1)
    options = "--disableTelemetry", "--inMemoryPersistence", "--silent", "--skipApiVersionCheck"
    with (folder / "log").open("w") as log:
        server = subprocess.Popen(
            [program("azurite-blob"), "--blobHost", HOST, "--blobPort", str(port), *options],
            cwd=folder,
            env={"PATH": os.environ["PATH"], "AZURITE_ACCOUNTS": f"{ACCOUNT}:{KEY}"},
            preexec_fn=end_with_parent if sys.platform == "linux" else None,
            stdout=log,
            stderr=log,
        )
    try:
        endpoint = f"http://{HOST}:{port}/{ACCOUNT}"
        until_it_works(lambda: _make_container(endpoint), server, folder / "log")
        yield endpoint
    finally:
        server.kill()
        server.wait()


def _make_container(endpoint):
    """obstore cannot, so the request is signed here."""
    headers = {"x-ms-date": formatdate(usegmt=True), "x-ms-version": "2023-11-03"}
    signed = ["PUT", *[""] * 11, *(f"{name}:{value}" for name, value in headers.items())]
    signed += [f"/{ACCOUNT}/{ACCOUNT}/{CONTAINER}", "restype:container"]
    signature = hmac.digest(base64.b64decode(KEY), "\n".join(signed).encode(), hashlib.sha256)
    headers["Authorization"] = f"SharedKey {ACCOUNT}:{base64.b64encode(signature).decode()}"
    url = f"{endpoint}/{CONTAINER}?restype=container"
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    direct.open(urllib.request.Request(url, headers=headers, method="PUT")).close()
