import shutil

import pytest
from playwright.sync_api import expect, sync_playwright
from support import program, record
from ui.visiting import SCRIPT, Visitor

import hflow
from hflow import testing

DAY_NS, START_NS = 86_400 * 10**9, 1_790_000_000 * 10**9
OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]

expect.set_options(timeout=30_000)


def kitchen(version=1):
    pipeline = hflow.Pipeline("kitchen")
    pipeline.transform(version=version, name="same")(lambda episode: episode)

    @pipeline.enrich(version=1)
    def leaflet(episode):
        if episode.metadata["task"] == SCRIPT:
            raise RuntimeError(SCRIPT)
        return hflow.Evidence().attach("leaflet.html", SCRIPT.encode())

    return pipeline


@pytest.fixture(scope="session")
def reviewed(tmp_path_factory):
    """Four recordings and their workspace, under an awkward name. Not to be changed."""
    folder = tmp_path_factory.mktemp("ui")

    def take(name, day, task, operator, **options):
        metadata = {"task": task, "operator": operator, "protocol_version": str(day + 1)}
        path, start_ns = folder / "recordings" / f"{name}.mcap", START_NS + day * DAY_NS
        record(path, seed=len(name), start_ns=start_ns, metadata=metadata, **options)

    take("two", 0, "fold", "op-1", cameras=("front", "wrist"), duration_s=4)
    take("dark", 1, "wipe", "op-1", faults=[testing.Black(1.0, 1.5)])
    take("marked", 2, SCRIPT, "=1+1")
    (folder / "recordings/blank.mcap").touch()
    hflow.Workspace(folder / "workspace").run(folder / "recordings", kitchen(), workers=0)
    return folder


@pytest.fixture
def workspace(reviewed, tmp_path):
    (tmp_path / "link").symlink_to(tmp_path)
    return hflow.Workspace(shutil.copytree(reviewed / "workspace", tmp_path / "link/it's [here]"))


@pytest.fixture
def server(workspace):
    fields = {"Severity": ["low", "high"]}
    with hflow.ui.serve(workspace.uri, port=0, fields=fields, author="qa-1") as server:
        yield server


@pytest.fixture
def visitor(server):
    with Visitor(server.url) as visitor:
        yield visitor


@pytest.fixture(scope="module")
def onlooker(reviewed):
    """A visitor who changes nothing."""
    with hflow.ui.serve(reviewed / "workspace", port=0) as server, Visitor(server.url) as visitor:
        yield visitor


@pytest.fixture(scope="module")
def browser():
    path = program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=OFFLINE)


@pytest.fixture
def page(browser):
    """It must throw no error, and ask nothing of any other site."""
    with browser.new_context() as context:
        page, errors, asked = context.new_page(), [], []
        page.on("pageerror", errors.append)
        page.on("request", lambda request: asked.append(request.url))
        yield page
    assert not errors
    assert all(url.startswith("http://127.0.0.1:") for url in asked)
