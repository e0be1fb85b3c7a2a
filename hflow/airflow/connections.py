"""Airflow's Connections as settings for buckets, read as the clouds' own providers read them.

No provider need be installed. What only a provider could do, such as assuming a role, is refused,
since passing over it would reach the bucket as someone else.
"""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

from airflow.sdk import Connection
from airflow.sdk.exceptions import AirflowNotFoundException

from hflow.airflow.step_secrets import keep_secret
from hflow.errors import HflowError, UsageError
from hflow.store import DiskLocation, Location, locate
from hflow.store.settings import Overrides, from_environment, overridden

Extra = dict[str, Any]
Settings = dict[str, str | None]

SECRETS = (
    *("AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "GOOGLE_SERVICE_ACCOUNT_KEY"),
    *("AZURE_STORAGE_ACCOUNT_KEY", "AZURE_STORAGE_SAS_KEY", "AZURE_STORAGE_CLIENT_SECRET"),
)
IDENTITIES = (*SECRETS, "GOOGLE_SERVICE_ACCOUNT", "AWS_SKIP_SIGNATURE")
"""A Connection with one of these takes nothing from the environment but a region."""
REGIONS = ("AWS_REGION", "AWS_DEFAULT_REGION")


@dataclass(frozen=True)
class Connections:
    """Their ids, by the prefix that each is for. None stands for the environment."""

    workspace: Mapping[str, str | None]
    sources: Mapping[str, str | None]

    @classmethod
    def of(
        cls,
        workspace: Location,
        workspace_id: str | None,
        sources: Sequence[Location] = (),
        source_ids: str | Mapping[str, str] | None = None,
    ) -> "Connections":
        if isinstance(source_ids, str):  # sidecars and backfills may lie outside the sources
            uris = [each.uri for each in sources if not isinstance(each, DiskLocation)]
            source_ids = dict.fromkeys([*uris, *(f"{_scheme(u)}://" for u in uris)], source_ids)
        elif isinstance(source_ids, Mapping | None) and all(map(_is_bucket, source_ids or ())):
            source_ids = {locate(uri).uri: name for uri, name in (source_ids or {}).items()}
        else:
            raise UsageError(
                "source_conn_id takes a Connection's id, or ids by URI, as in "
                f'{{"s3://vendor": "vendor_s3"}}, and not {source_ids!r:.60}'
            )
        return cls({workspace.uri: workspace_id} if _is_bucket(workspace.uri) else {}, source_ids)

    @contextmanager
    def opened(self, *, with_sources: bool = False) -> Iterator[None]:
        """Only a task that reads the sources needs to be allowed their Connections."""
        ids = {**(self.sources if with_sources else {}), **self.workspace}
        with overridden({uri: _overrides(uri, name) if name else {} for uri, name in ids.items()}):
            yield


def _is_bucket(uri: object) -> bool:
    return isinstance(uri, str) and not isinstance(locate(uri), DiskLocation)


def _scheme(uri: str) -> str:
    return uri.partition("://")[0]


def _overrides(uri: str, conn_id: str) -> Overrides:
    cloud = CLOUDS[_scheme(uri)]
    try:
        connection = Connection.get(conn_id)
    except AirflowNotFoundException:  # as it is when the API server is away, so it is retried
        raise HflowError(
            f"there is no Connection {conn_id!r}, for {uri}. Add it under Admin, Connections."
        ) from None
    if connection.conn_type not in cloud.types:
        raise UsageError(
            f"the Connection {conn_id!r} has the type {connection.conn_type!r}, "
            f"but {uri} needs one of the type {cloud.types[0]!r}"
        )
    try:
        given = json.loads(connection.extra or "{}").items()
        extra = {name.removeprefix(f"extra__{cloud.types[0]}__"): value for name, value in given}
        found = cloud.settings(connection, extra)
    except (ValueError, AttributeError):
        raise UsageError(f"the extra of the Connection {conn_id!r} is no JSON object") from None
    for name in (name for name in cloud.refused if extra.get(name)):
        raise UsageError(
            f"the Connection {conn_id!r} has {name}, which hflow cannot use. Give it keys, "
            "or give that identity to the workers themselves."
        )
    settings = {name: str(value) for name, value in found.items() if value}
    keep_secret(*(settings[name] for name in SECRETS if name in settings))
    if settings.keys().isdisjoint(IDENTITIES):
        return settings
    return {**{name: None for name in from_environment() if name not in REGIONS}, **settings}


def _aws(connection: Connection, extra: Extra) -> Settings:
    for_s3 = extra.get("service_config", {}).get("s3", {})
    config = extra.get("config_kwargs", {})
    keys = connection.login, connection.password
    if not all(keys):
        keys = extra.get("aws_access_key_id"), extra.get("aws_secret_access_key")
    if not all(keys) and (any(keys) or connection.login or connection.password):
        raise HflowError(
            f"the Connection {connection.conn_id!r} has only half of a key. Give it the key's id "
            "as its login, and the secret as its password."
        )
    return {
        "AWS_ACCESS_KEY_ID": keys[0],
        "AWS_SECRET_ACCESS_KEY": keys[1],
        "AWS_SESSION_TOKEN": extra.get("aws_session_token"),
        "AWS_REGION": extra.get("region_name"),
        "AWS_ENDPOINT_URL": for_s3.get("endpoint_url") or extra.get("endpoint_url"),
        "AWS_SKIP_SIGNATURE": "true" if config.get("signature_version") == "unsigned" else None,
    }


def _google(connection: Connection, extra: Extra) -> Settings:
    key = extra.get("keyfile_dict")
    key = json.loads(key) if key and isinstance(key, str) else key
    keep_secret(key.get("private_key") if key else None)
    return {
        "GOOGLE_SERVICE_ACCOUNT": extra.get("key_path"),
        "GOOGLE_SERVICE_ACCOUNT_KEY": json.dumps(key) if key else None,
    }


def _azure(connection: Connection, extra: Extra) -> Settings:
    if text := extra.get("connection_string"):
        parts = dict(part.strip().partition("=")[::2] for part in text.split(";"))
        account, suffix = parts.get("AccountName"), parts.get("EndpointSuffix")
        usual = f"https://{account}.blob.{suffix}" if suffix else None
        return {
            "AZURE_STORAGE_ACCOUNT_NAME": account,
            "AZURE_STORAGE_ACCOUNT_KEY": parts.get("AccountKey"),
            "AZURE_STORAGE_SAS_KEY": parts.get("SharedAccessSignature"),
            "AZURE_STORAGE_ENDPOINT": parts.get("BlobEndpoint") or usual,
        }
    host = connection.host or ""
    named = host.rpartition("://")[2].partition(".")[0]
    usual = f"https://{host}" if "." in host else None
    place = {"AZURE_STORAGE_ENDPOINT": host.rstrip("/") if "://" in host else usual}
    if tenant := extra.get("tenant_id"):
        return place | {
            "AZURE_STORAGE_ACCOUNT_NAME": named,
            "AZURE_STORAGE_TENANT_ID": tenant,
            "AZURE_STORAGE_CLIENT_ID": connection.login,
            "AZURE_STORAGE_CLIENT_SECRET": connection.password,
        }
    key = extra.get("shared_access_key") or connection.password or extra.get("account_key")
    token = (extra.get("sas_token") or "").rpartition("?")[2]
    return place | {
        "AZURE_STORAGE_ACCOUNT_NAME": connection.login or named,
        "AZURE_STORAGE_SAS_KEY" if token else "AZURE_STORAGE_ACCOUNT_KEY": token or key,
    }


class _Cloud(NamedTuple):
    types: tuple[str, ...]
    settings: Callable[[Connection, Extra], Settings]
    refused: tuple[str, ...]


CLOUDS = {
    "s3": _Cloud(("aws", "s3"), _aws, ("role_arn", "profile_name")),
    "gs": _Cloud(
        ("google_cloud_platform",),
        _google,
        ("impersonation_chain", "key_secret_name", "credential_config_file"),
    ),
    "az": _Cloud(("wasb",), _azure, ("managed_identity_client_id",)),
}
