"""The page shows nothing of a revoked episode, and cannot release it."""

from pathlib import Path

import pytest
from playwright.sync_api import expect
from support import CAMERA


@pytest.mark.slow
def test_none_of_its_files_is_served(workspace, visitor):
    story = visitor.story("two")
    file = f"/objects/{story['sha256']}.mcap"
    addresses = file, f"{file}/thumbnail", f"{file}/video?topic={CAMERA}"
    assert all(visitor.get(address).is_success for address in addresses)

    workspace.revoke("two", "withdrawn")
    assert {visitor.get(address).status_code for address in addresses} == {404}
    refusal = visitor.tell(f"{visitor.path_of('two')}/release", 400, why="a slip")
    assert "is revoked" in str(refusal)


@pytest.mark.ui
def test_it_is_called_revoked_once_its_files_are_removed(workspace, page, server):
    for file in workspace.revoke("two", "withdrawn").files:
        if file.kind != "source" and not file.caution:
            Path(file.uri).unlink()
    page.goto(f"{server.url}#/episodes")
    expect(page.locator(".thumbnail", has_text="revoked")).to_have_count(1)
    page.get_by_text("two.mcap").click()
    expect(page.get_by_text("Consent for this episode was revoked")).to_be_visible()
    expect(page.get_by_role("button", name="Release")).to_be_disabled()
