"""Commands that write a manifest out."""

from typing import Annotated, Any

import typer
from typer import Argument, Option

import hflow
from hflow.cli.options import Author, Features, FormatOptions, Manifest, Workspace, format_options
from hflow.cli.output import answer
from hflow.cli.progress import progress_display

app = typer.Typer()

Several = list[str] | None


def _repeated(flag: str, metavar: str, description: str) -> Any:
    return Option(flag, metavar=metavar, help=f"{description} Can be repeated.")


@app.command()
def export(
    name: Manifest,
    out_dir: Annotated[str, Argument(help="A new or empty folder.")],
    to: Annotated[
        str,
        Option(
            metavar="FORMAT",
            help="mcap, mp4, lerobot, rlds, hdf5, rosbag2, datahive or a plug-in's.",
        ),
    ],
    workspace: Workspace,
    state: Annotated[Several, _repeated("--state", "TOPIC[:FIELD]", "The robot's state.")] = None,
    action: Annotated[Several, _repeated("--action", "TOPIC[:FIELD]", "Its commands.")] = None,
    cameras: Annotated[
        Several, _repeated("--camera", "[NAME=]TOPIC", "A camera, in place of all of them.")
    ] = None,
    extras: Annotated[
        Several, _repeated("--extra", "NAME=TOPIC[:FIELD]", "Further numbers for each frame.")
    ] = None,
    depth: Annotated[Several, _repeated("--depth", "[NAME=]TOPIC", "A depth camera.")] = None,
    features: Features = None,
    split: Annotated[str | None, Option(metavar="NAME", help="Export just this split.")] = None,
    fps: Annotated[
        float | None, Option(help="The rate to align to. Default: the first camera's.")
    ] = None,
    gaps: Annotated[
        str,
        Option(
            metavar="RULE", help="At a gap: refuse, split the episode, or hold the last sample."
        ),
    ] = "refuse",
    images: Annotated[
        str | None,
        Option(
            metavar="KIND", help="rlds: jpeg or png. hdf5: raw or jpeg. rosbag2: jpeg, png or h264."
        ),
    ] = None,
    cover: Annotated[
        Several, _repeated("--cover", "NAME", "Cover the boxes of this name, such as face.")
    ] = None,
    blank: Annotated[
        Several, _repeated("--blank", "NAME", "Blank the spans of the annotations of this name.")
    ] = None,
    drop_topics: Annotated[
        Several, _repeated("--drop-topic", "PATTERN", "Leave out such topics.")
    ] = None,
    drop_audio: Annotated[bool, Option("--drop-audio", help="Leave out all sound.")] = False,
    keep_names: Annotated[
        bool, Option("--keep-names", help="Write people's names, and not pseudonyms.")
    ] = False,
    name_fields: Annotated[
        Several, _repeated("--name-field", "FIELD", "A further field that holds a person's name.")
    ] = None,
    keep_records: Annotated[
        Several, _repeated("--keep-record", "NAME", "mcap: a metadata record to deliver.")
    ] = None,
    keep_attachments: Annotated[
        Several, _repeated("--keep-attachment", "NAME", "mcap: an attachment to deliver.")
    ] = None,
    robot_profile: Annotated[
        str | None, Option(metavar="FILE", help="datahive: the rig's robot_profile.yaml.")
    ] = None,
    recipient: Annotated[
        str | None, Option(metavar="NAME", help="Whom it is for, for the record.")
    ] = None,
    delivery: Annotated[
        str | None, Option(metavar="NAME", help="Its name in the record. Default: a new one.")
    ] = None,
    since: Annotated[
        str | None,
        Option(metavar="DELIVERY", help="Only what is new or changed, and what to withdraw."),
    ] = None,
    author: Author = None,
    options: FormatOptions = None,
    workers: Annotated[
        int | None, Option("--workers", "-j", help="Episodes at once. Default: one for each core.")
    ] = None,
) -> None:
    """Write a manifest out for training or delivery."""
    with progress_display() as on_progress:
        report = hflow.Workspace(workspace).export(
            name,
            out_dir,
            to=to,
            state=state or (),
            action=action or (),
            cameras=cameras or (),
            extras=extras or (),
            depth=depth or (),
            features=features,
            split=split,
            fps=fps,
            gaps=gaps,
            images=images,
            redaction=hflow.Redaction(cover or (), blank or (), drop_topics or (), drop_audio),
            keep_names=keep_names,
            name_fields=name_fields or (),
            keep_records=keep_records or (),
            keep_attachments=keep_attachments or (),
            robot_profile=robot_profile,
            recipient=recipient,
            delivery=delivery,
            since=since,
            author=author,
            options=format_options(options),
            workers=workers,
            on_progress=on_progress,
        )
    answer(report)
