"""The server's side of each page."""

from hflow.ui.routes import (
    annotations,
    assets,
    collect,
    episode,
    episodes,
    files,
    manifests,
    overview,
    search,
    sql,
)

_MODULES = assets, overview, episodes, episode, annotations, search, sql, manifests, files, collect
ROUTERS = [module.router for module in _MODULES]
