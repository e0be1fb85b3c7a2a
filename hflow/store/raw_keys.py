"""List a prefix that holds a key which obstore will not parse, such as `a//notes.txt`.

obstore fails a whole page for one such key, and cannot step past it. Arrow's S3 client, which
reads the same variables, takes keys as they are.
"""

import re

from hflow.store.client import RETRIES, SILENCE_S, OddKeyError
from hflow.store.settings import overrides_for, settings_for

ODD = re.compile(r"(^|/)\.{0,2}(/|$)|[\x00-\x1f\x7f]")
"""A key with an empty part, a part that is . or .., or a control character."""


def raw_keys(uri: str, failure: OddKeyError) -> list[str]:
    """Every object under a prefix, by the rest of its key. Raises `failure` if they are not had."""
    scheme, _, prefix = uri.partition("://")
    if scheme != "s3":
        raise failure
    settings, own = settings_for(uri), overrides_for(uri)
    try:
        from pyarrow.fs import AwsStandardS3RetryStrategy, FileSelector, S3FileSystem

        bucket = S3FileSystem(
            access_key=own.get("AWS_ACCESS_KEY_ID"),
            secret_key=own.get("AWS_SECRET_ACCESS_KEY"),
            session_token=own.get("AWS_SESSION_TOKEN"),
            endpoint_override=settings.get("AWS_ENDPOINT_URL") or settings.get("AWS_ENDPOINT"),
            region=settings.get("AWS_REGION") or settings.get("AWS_DEFAULT_REGION") or "us-east-1",
            anonymous=settings.get("AWS_SKIP_SIGNATURE", "").lower() in ("1", "true"),
            request_timeout=SILENCE_S,
            retry_strategy=AwsStandardS3RetryStrategy(RETRIES["max_retries"]),
        )
        found = bucket.get_file_info(FileSelector(prefix, recursive=True))
    except (ImportError, OSError, ValueError) as error:
        raise failure from error
    return [each.path.removeprefix(f"{prefix}/") for each in found if each.is_file]
