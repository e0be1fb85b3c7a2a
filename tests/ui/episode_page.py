"""Driving an episode's page, on a server that may be slow or fail."""

from contextlib import contextmanager

from playwright.sync_api import expect


def open_episode(page, server, name, query=""):
    page.goto(f"{server.url}#/episodes{query}")
    page.get_by_text(f"{name}.mcap").click()
    expect(page.locator("h1")).to_have_text(f"{name}.mcap")


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def answer(page, key, text):
    page.keyboard.press(key)
    page.keyboard.type(f"{text}\n")


def saved(page):
    """Waits for every act so far, as the page's own requests do."""
    page.evaluate("import('/static/api.js').then((api) => api.get('workspace'))")


def fail(route):
    route.fulfill(status=500, json={"error": "the disk is full"})


@contextmanager
def held(page, pattern, then=lambda route: route.continue_()):
    """The first such request waits until the block ends."""
    routes = []
    page.route(pattern, lambda route: routes.append(route), times=1)
    yield
    while not routes:
        page.evaluate("new Promise(requestAnimationFrame)")
    then(routes[0])
