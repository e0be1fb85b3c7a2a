"""Write a delivery. The checksums come last, and cover every other file."""

import json
from dataclasses import asdict
from importlib.resources import files
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from hflow.catalog.catalog import Catalog
from hflow.curate.manifest import ROWS, Manifest
from hflow.curate.origins import origins_of
from hflow.curate.recipe import Selection
from hflow.exporters.delivery import layout
from hflow.exporters.delivery.checksums import write_checksums
from hflow.exporters.delivery.episodes import deliver_episodes
from hflow.exporters.delivery.evidence import write_evidence
from hflow.exporters.delivery.omissions import Omissions
from hflow.exporters.delivery.rows import delivered_rows
from hflow.exporters.job import Job
from hflow.exporters.pseudonyms import Pseudonyms
from hflow.report import Subject, render
from hflow.version import __version__


def write(job: Job) -> None:
    rows, omissions = job.manifest._read(ROWS), Omissions(job)
    origins = origins_of(job.store, job.manifest)
    episodes = deliver_episodes(job, rows, omissions)
    write_evidence(job, origins, omissions)
    _write_table(job, layout.MANIFEST, delivered_rows(rows, episodes, job.pseudonyms))
    _write_table(job, layout.LEFT_OUT, omissions.table())
    description = {
        "format": layout.FORMAT,
        "hflow_version": __version__,
        "names": "kept" if job.pseudonyms.keeps_names else "pseudonymised",
        "manifest": _describe(job.manifest, job.pseudonyms),
        "merged_from": [_describe(o, job.pseudonyms) for o, _ in origins if o is not job.manifest],
    }
    text = json.dumps(description, indent=2, ensure_ascii=False) + "\n"
    (job.folder / layout.DESCRIPTION).write_bytes(text.encode())
    (job.folder / layout.GUIDE).write_bytes(files(__package__).joinpath(layout.GUIDE).read_bytes())
    subject = Subject(Catalog(job.store), job.manifest, job.pseudonyms)
    (job.folder / layout.REPORT).write_bytes(render(subject))
    seal = write_checksums(job.folder, {each.path: each.sha256 for each in episodes.values()})
    job.report.episodes = len(episodes)
    if job.manifest.clips:
        job.report.notes.append(f"Episodes are whole. {layout.MANIFEST} has the clips' times.")
    omissions.report()
    job.report.notes.append(f"SHA-256 of {layout.CHECKSUMS}: {seal}")


def _write_table(job: Job, name: str, table: pa.Table) -> None:
    pq.write_table(table.combine_chunks(), job.folder / name, compression="zstd")


def _describe(manifest: Manifest, pseudonyms: Pseudonyms) -> dict[str, Any]:
    facts = ("created_at", "commit", "episodes", "clips", "hours", "splits", "encoders")
    described = ("name", "version", "recipe", "left_out", "warnings", "pipeline")
    values = {name: getattr(manifest, name) for name in described}
    values["recipe"] = asdict(manifest.recipe)
    if isinstance(manifest.recipe, Selection):
        values["recipe"]["sql"] = pseudonyms.sql(manifest.recipe.sql)
    gates = [g | {"condition": pseudonyms.sql(g["condition"])} for g in values["pipeline"]["gates"]]
    values["pipeline"] = values["pipeline"] | {"gates": gates}
    return {**pseudonyms.value(values), **{name: getattr(manifest, name) for name in facts}}
