"""The export of each version of a manifest."""

import inspect
import logging
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from hflow.airflow.dag_file import anchored, with_anchored_files
from hflow.airflow.task_ids import LOGGER
from hflow.catalog import deliveries
from hflow.catalog.catalog import Catalog
from hflow.curate.manifest import Manifest
from hflow.errors import UsageError, choices
from hflow.store import Store, local_path, locate
from hflow.workspace import Workspace

EXAMPLE = 'export={"to": "lerobot", "out_dir": "../exports"}'
NOT_OPTIONS = ("self", "name", "on_progress")

log = logging.getLogger(LOGGER)


@dataclass(frozen=True)
class Export:
    out_dir: Path
    options: Mapping[str, Any]
    """The other arguments of `Workspace.export`."""

    @classmethod
    def of(cls, given: Mapping[str, Any], folder: Path) -> Self:
        if not (isinstance(given, Mapping) and {"to", "out_dir"} <= given.keys()):
            raise UsageError(f"export needs a format and a folder, as in {EXAMPLE}")
        known = [n for n in inspect.signature(Workspace.export).parameters if n not in NOT_OPTIONS]
        for name in (name for name in given if name not in known):
            raise UsageError(f"export has no option {name!r}. {choices(str(name), known)}")
        options = with_anchored_files({"workers": 1, **given}, folder)
        return cls(local_path(anchored(options.pop("out_dir"), folder).uri), options)

    def write(self, workspace: Workspace, manifest: Manifest) -> dict[str, Any]:
        """Gives its folder and delivery. One that an earlier try has finished is left as it is."""
        folder = self.out_dir / manifest.name / str(manifest.version)
        earlier = deliveries.by_name(Catalog(Store(locate(workspace.uri))).reader())
        own = {
            name: each
            for name, each in earlier.items()
            if Path(each.folder).parent == folder.resolve().parent
        }
        for name, each in reversed(own.items()):
            if each.manifest == manifest.reference and folder.is_dir() and any(folder.iterdir()):
                return {"folder": str(folder), "delivery": name}
        options = dict(self.options)
        if options.get("delivery"):
            options["delivery"] += f"-{manifest.version}"
        if isinstance(options.get("since"), bool):
            before = (name for name in reversed(own) if own[name].manifest != manifest.reference)
            options["since"] = next(before, None) if options["since"] else None
        report = workspace.export(manifest.reference, folder, **options)
        log.info("%s", report)
        return {"folder": str(folder), "delivery": report.delivery}
