"""Commands for reviewing episodes: people's labels and decisions, the page and the report."""

import enum
import json
from contextlib import suppress
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

import hflow
from hflow.cli.options import AsOf, Author, Episode, TextEncoding, Workspace
from hflow.cli.output import answer, say
from hflow.errors import UsageError

if TYPE_CHECKING:
    from hflow.catalog.lineage import Lineage

app = typer.Typer()


class RevokeFormat(enum.StrEnum):
    TEXT = "text"
    JSON = "json"


Why = Annotated[str, Option(help="For whoever asks in six months.")]


@app.command()
def label(
    workspace: Workspace,
    words: Annotated[
        list[str] | None,
        Argument(metavar="[EPISODE FIELD=VALUE...]", help="An episode, and the labels to give it."),
    ] = None,
    csv: Annotated[
        str | None, Option(metavar="FILE", help="A column of episodes, and one for each field.")
    ] = None,
    text_encoding: TextEncoding = None,
    author: Author = None,
) -> None:
    """Set an episode's metadata, or many from a spreadsheet. FIELD= withdraws a label."""
    episode, *pairs = words or [""]
    if csv and not words:
        answer(
            hflow.Workspace(workspace).label_from_csv(
                csv, author=author, text_encoding=text_encoding
            )
        )
    elif pairs and not (csv or text_encoding) and all("=" in pair for pair in pairs):
        fields = dict(pair.split("=", 1) for pair in pairs)
        answer(hflow.Workspace(workspace).label(episode, fields, author=author))
    else:
        raise UsageError("give an episode and its labels, as in `3fa9 success=no`, or else --csv")


@app.command()
def annotate(
    file: Annotated[str, Argument(help="CSV or JSON, with a start and an end for each span.")],
    workspace: Workspace,
    episode: Annotated[str | None, Option(help="The episode of spans that name none.")] = None,
    name: Annotated[str, Option(help="The name of spans that have none.")] = "subtask",
    text_column: Annotated[
        str | None, Option(metavar="COLUMN", help="The column that holds the words.")
    ] = None,
    topic: Annotated[
        str | None, Option(help="The camera or topic whose frames or seconds are counted.")
    ] = None,
    end_included: Annotated[
        bool | None,
        Option("--end-included/--end-excluded", help="Whether a span has its end frame."),
    ] = None,
    timeline: Annotated[
        str | None, Option(help="For a trimmed episode, count in: source or canonical.")
    ] = None,
    text_encoding: TextEncoding = None,
    author: Author = None,
) -> None:
    """Import spans and their words, by time or by frame."""
    recorded = hflow.Workspace(workspace).annotate(
        file,
        episode=episode,
        name=name,
        text_column=text_column,
        topic=topic,
        end_included=end_included,
        timeline=timeline,
        author=author,
        text_encoding=text_encoding,
    )
    answer(recorded)


@app.command()
def release(
    episode: Episode,
    why: Why,
    workspace: Workspace,
    reason: Annotated[
        list[str] | None, Option(help="A reason to overrule. Default: all that it has now.")
    ] = None,
    author: Author = None,
) -> None:
    """Overrule the reasons for an episode's quarantine."""
    opened = hflow.Workspace(workspace)
    released = opened.release(episode, why, reasons=reason or (), author=author)
    now = opened.show(episode)
    print(f"Released for {', '.join(released)}. It is now {now.status}.\n{_named(now)}")


@app.command()
def reject(episode: Episode, why: Why, workspace: Workspace, author: Author = None) -> None:
    """Quarantine an episode by hand. `hflow release` undoes it."""
    opened = hflow.Workspace(workspace)
    opened.reject(episode, why, author=author)
    print(f"Rejected. It is now quarantined.\n{_named(opened.show(episode))}")


@app.command()
def revoke(
    workspace: Workspace,
    episode: Annotated[
        str | None,
        Argument(metavar="[EPISODE]", help="The start of its id, or its source's path or name."),
    ] = None,
    why: Annotated[str, Option(help="For whoever asks in six months. It is never exported.")] = "",
    person: Annotated[
        str | None, Option(metavar="NAME", help="All of this person's episodes, now and later.")
    ] = None,
    field: Annotated[
        str | None, Option(help="The field with the name. Default: operator, wearer and the like.")
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="List, and record nothing.")] = False,
    format: Annotated[
        RevokeFormat, Option(help="json is one object, for a script.")
    ] = RevokeFormat.TEXT,
    author: Author = None,
) -> None:
    """Withdraw consent for good, and list what holds those episodes."""
    revocation = hflow.Workspace(workspace).revoke(
        episode, why, person=person, field=field, dry_run=dry_run, author=author
    )
    is_text = format is RevokeFormat.TEXT
    answer(revocation if is_text else json.dumps(asdict(revocation), indent=2, default=str))


def _named(episode: "Lineage") -> str:
    parts = [each["part"] for each in episode.sources if each["uri"] == episode.source_uri]
    source = "#".join(filter(None, [episode.source_uri, *parts[-1:]]))
    return f"  {episode.episode_id[:12]}  {source}"


@app.command()
def ui(
    workspace: Workspace,
    port: Annotated[
        int | None, Option(help="On 127.0.0.1. Default: 4356, or any free one if that is taken.")
    ] = None,
    field: Annotated[
        list[str] | None,
        Option(metavar="NAME[=A,B...]", help="A label of the project's own, and values to offer."),
    ] = None,
    author: Author = None,
    collect: Annotated[
        str | None,
        Option(metavar="SCRIPT", help="A recording script for the Collect page to drive."),
    ] = None,
    plan: Annotated[
        str | None, Option(metavar="FILE", help="For Collect: a CSV of conditions and trials.")
    ] = None,
    text_encoding: TextEncoding = None,
    pipeline: Annotated[
        str | None,
        Option("--pipeline", "-p", help="For Collect: judges takes. Default: the active pipeline."),
    ] = None,
) -> None:
    """Serve a page on which to collect, watch, label and curate."""
    fields = {
        name: list(filter(None, map(str.strip, values.split(","))))
        for name, _, values in (each.partition("=") for each in field or ())
    }
    with (
        suppress(KeyboardInterrupt),
        hflow.ui.serve(
            workspace,
            port=port,
            fields=fields,
            author=author,
            collect=collect,
            plan=plan,
            text_encoding=text_encoding,
            pipeline=pipeline,
        ) as server,
    ):
        print(server.url + ("#/collect" if collect else ""), flush=True)
        say("Open that address in a browser. Ctrl-C stops the server.")
        server.wait()


@app.command()
def report(
    workspace: Workspace,
    name: Annotated[
        str | None,
        Argument(
            metavar="[NAME]", help="A manifest, as name or name@version. Default: everything."
        ),
    ] = None,
    out: Annotated[
        str, Option("--out", "-o", metavar="FILE", help="Where to write it.")
    ] = "report.html",
    as_of: AsOf = None,
    rows: Annotated[
        int | None, Option(metavar="N", help="Episodes to list with their checks. Default: 300.")
    ] = None,
    sheets: Annotated[
        int | None, Option(metavar="N", help="Episodes to show pictures of. Default: 24.")
    ] = None,
) -> None:
    """Write an HTML file on the quality of a manifest or a workspace."""
    path = hflow.Workspace(workspace).report(name, out=out, as_of=as_of, rows=rows, sheets=sheets)
    answer(path)
