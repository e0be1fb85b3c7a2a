"""What a delivery says of itself as a whole: its description and its report."""

import json
from typing import Any

from hflow.catalog.catalog import Catalog
from hflow.curate.manifest import Manifest
from hflow.curate.manifest_store import origins_of
from hflow.curate.recipe import Selection, recipe_to_json
from hflow.exporters.interface import REPORT
from hflow.exporters.job import ExportJob
from hflow.exporters.pseudonyms import Pseudonyms
from hflow.formats.mcap.verification import DESCRIPTION, FORMAT
from hflow.report import Subject, render
from hflow.version import __version__


def write_summary(job: ExportJob, episodes: str) -> None:
    """`episodes` says whether they are "whole" or "cut"."""
    origins = origins_of(job._store, job.manifest)
    description = {
        "format": FORMAT,
        "hflow_version": __version__,
        "names": "kept" if job.pseudonyms.keeps_names else "pseudonymised",
        "episodes": episodes,
        "manifest": _describe(job.manifest, job.pseudonyms),
        "merged_from": [_describe(o, job.pseudonyms) for o, _ in origins if o is not job.manifest],
    }
    text = json.dumps(description, indent=2, ensure_ascii=False) + "\n"
    (job.folder / DESCRIPTION).write_bytes(text.encode())
    subject = Subject(Catalog(job._store), job.manifest, job.pseudonyms)
    (job.folder / REPORT).write_bytes(render(subject))


def _describe(manifest: Manifest, pseudonyms: Pseudonyms) -> dict[str, Any]:
    facts = ("created_at", "commit", "episodes", "clips", "hours", "splits", "encoders")
    described = ("name", "version", "recipe", "left_out", "warnings", "pipeline")
    values = {name: getattr(manifest, name) for name in described}
    values["recipe"] = recipe_to_json(manifest.recipe)
    if isinstance(manifest.recipe, Selection):
        values["recipe"]["sql"] = pseudonyms.sql(manifest.recipe.sql)
    gates = [g | {"condition": pseudonyms.sql(g["condition"])} for g in values["pipeline"]["gates"]]
    values["pipeline"] = values["pipeline"] | {"gates": gates}
    return {**pseudonyms.value(values), **{name: getattr(manifest, name) for name in facts}}
