"""Commands for manifests."""

import os
from typing import Annotated

import typer
from typer import Argument, Option

import hflow
from hflow.cli.options import Features, Manifest, Workspace
from hflow.cli.output import aligned, answer, conclude
from hflow.errors import UsageError
from hflow.units import format_hours

app = typer.Typer()

NewName = Annotated[str, Argument(help="The name of the manifest to add a version to.")]


@app.command()
def curate(
    name: NewName,
    workspace: Workspace,
    sql: Annotated[
        str | None,
        Option(
            metavar="QUERY",
            help="Gives episode_id, and any other columns. Default: the last query and options.",
        ),
    ] = None,
    include: Annotated[
        list[str] | None,
        Option(metavar="STATUS", help="Let in 'quarantined' or 'pending' episodes too."),
    ] = None,
    exclude: Annotated[
        list[str] | None,
        Option(metavar="MANIFEST", help="Bar its episodes and their duplicates. Can be repeated."),
    ] = None,
    drop_duplicates: Annotated[
        bool, Option("--drop-duplicates", help="Keep the best of each group of duplicates.")
    ] = False,
    best: Annotated[
        float | None,
        Option(metavar="SHARE", help="Keep this share of each task, such as 0.5, by quality."),
    ] = None,
    clips: Annotated[
        float | None,
        Option(metavar="SECONDS", help="Take clean stretches this long or more, not episodes."),
    ] = None,
    avoid: Annotated[
        list[str] | None,
        Option(metavar="INTERVAL", help="What clips avoid. Can be repeated. Default: faults."),
    ] = None,
    spans: Annotated[
        bool, Option("--spans", help="Make a row of each start_ns and end_ns that the query gives.")
    ] = False,
    padding: Annotated[
        float, Option(metavar="SECONDS", help="Widen each span by this much on both sides.")
    ] = 0.0,
    shortest: Annotated[
        float, Option(metavar="SECONDS", help="Leave out spans that are shorter than this.")
    ] = 0.0,
    split: Annotated[
        str | None, Option(metavar="80/10/10", help="Shares of train, validation and test.")
    ] = None,
    group_by: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="Keep equal values in one split. Can be repeated."),
    ] = None,
    stratify: Annotated[
        str | None, Option(metavar="COLUMN", help="Split each of its values by the shares.")
    ] = None,
    balance: Annotated[
        str | None,
        Option(metavar="COLUMN", help="Keep as many rows of each value as the rarest has."),
    ] = None,
    at_most: Annotated[
        int | None, Option(metavar="ROWS", help="With --balance, keep up to this many of each.")
    ] = None,
    weight_by: Annotated[
        str | None,
        Option(
            metavar="COLUMN", help="Add a column weight, which gives each value the same share."
        ),
    ] = None,
    subtasks: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Pin the annotations of this name as the frames' subtasks."),
    ] = None,
    features: Features = None,
    seed: Annotated[int, Option(help="Another seed gives another split.")] = 0,
    if_changed: Annotated[
        bool,
        Option("--if-changed", help="Pin only if the rows or the recipe differ from the latest."),
    ] = False,
) -> None:
    """Pin the ok episodes that a query selects, as a manifest."""
    from hflow.cli.progress import progress_display

    with progress_display() as on_progress:
        manifest = hflow.Workspace(workspace).curate(
            name,
            sql,
            include=include or (),
            exclude=exclude or (),
            drop_duplicates=drop_duplicates,
            best=best,
            clips_s=clips,
            avoid=avoid or (),
            split=None if split is None else _shares(split),
            group_by=group_by or (),
            seed=seed,
            if_changed=if_changed,
            spans=spans,
            padding_s=padding,
            shortest_s=shortest,
            stratify=stratify,
            balance=balance,
            at_most=at_most,
            weight_by=weight_by,
            subtasks=subtasks or (),
            features=features,
            on_progress=on_progress,
        )
    answer(manifest)


@app.command()
def manifests(workspace: Workspace) -> None:
    """List every version of every manifest."""
    rows = [
        (m.reference, f"{m.episodes:,}", format_hours(m.hours), str(m.commit), m.created_at)
        for m in hflow.Workspace(workspace).manifests()
    ]
    table = "\n".join(aligned([("manifest", "episodes", "length", "commit", "created"), *rows]))
    answer(table if rows else "There are no manifests. Make one with `hflow curate`.")


@app.command()
def diff(before: Manifest, after: Manifest, workspace: Workspace) -> None:
    """Say how two manifests differ, and why."""
    answer(hflow.Workspace(workspace).diff(before, after))


@app.command()
def merge(
    name: NewName,
    parts: Annotated[list[str], Argument(help="Two or more manifests.")],
    workspace: Workspace,
    prefer_first: Annotated[
        bool, Option("--prefer-first", help="Where they disagree on an episode, the first wins.")
    ] = False,
) -> None:
    """Pin the union of some manifests."""
    answer(hflow.Workspace(workspace).merge(name, parts, prefer_first=prefer_first))


@app.command()
def verify(
    name: Annotated[str, Argument(help="A delivery's folder, or a manifest as name[@version].")],
    workspace: Annotated[
        str | None,
        Option("--workspace", "-w", help="A manifest's workspace. Default: $HFLOW_WORKSPACE."),
    ] = None,
) -> None:
    """Check a delivery's or a manifest's files against their hashes."""
    from hflow.formats.mcap.verification import is_delivery
    from hflow.store import locate

    is_folder = "/" in name or (workspace is None and is_delivery(locate(name)))
    workspace = None if is_folder else workspace or os.environ.get("HFLOW_WORKSPACE")
    verification = hflow.Workspace(workspace).verify(name) if workspace else hflow.verify(name)
    conclude(verification)


@app.command()
def rebuild(
    name: Manifest,
    workspace: Workspace,
    pipeline: Annotated[
        str | None, Option("--pipeline", "-p", help="A pipeline file that has its transforms.")
    ] = None,
    sources: Annotated[
        list[str] | None,
        Option("--source", metavar="FOLDER", help="Look for recordings here too. Can be repeated."),
    ] = None,
) -> None:
    """Reproduce a manifest, and make its lost files again."""
    rebuilt = hflow.Workspace(workspace).rebuild(name, pipeline, sources=sources or ())
    conclude(rebuilt)


def _shares(text: str) -> list[float]:
    try:
        return [float(share) for share in text.split("/")]
    except ValueError:
        raise UsageError(f"--split is {text!r}; give three shares, as in 80/10/10") from None
