"""The server's side of each page."""

from hflow.ui.routes import (
    annotations,
    collect,
    episode,
    episodes,
    files,
    manifests,
    overview,
    shell,
    sql,
)

_MODULES = shell, overview, episodes, episode, annotations, sql, manifests, files, collect
ROUTERS = [module.router for module in _MODULES]
