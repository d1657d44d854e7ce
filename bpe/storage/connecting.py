"""Choose and connect the store for a URL, with the user's storage options."""

from collections.abc import Mapping
from typing import Any

import fsspec

from bpe import redaction
from bpe.errors import InputError
from bpe.storage.stores.azure import Azure
from bpe.storage.stores.gcs import Gcs
from bpe.storage.stores.hub import Hub
from bpe.storage.stores.s3 import S3
from bpe.storage.stores.store import Store
from bpe.storage.stores.web import Web

EXTRAS = {
    "s3": "s3",
    "s3a": "s3",
    "gs": "gcp",
    "gcs": "gcp",
    "az": "azure",
    "abfs": "azure",
    "abfss": "azure",
}
_STORES: dict[str, type[Store]] = {"s3": S3, "gcp": Gcs, "azure": Azure, "http": Web, "https": Web, "hf": Hub}


def connect(url: str, options: Mapping[str, Any]) -> tuple[Store, str]:
    """Return the store, and the URL's path in it."""
    protocols = [part.partition("://")[0] for part in url.split("::")]
    known = set(fsspec.available_protocols()) | set(fsspec.registry)
    shared = {key: value for key, value in options.items() if key not in known}

    def arguments(protocol: str) -> dict[str, Any]:
        names = [name for name in known if EXTRAS.get(name, name) == EXTRAS.get(protocol, protocol)]
        own = {key: value for name in names for key, value in options.get(name, {}).items()}
        # A cached listing hides new files, and has made gcsfs read part of a file without an error.
        return ({"use_listings_cache": False} if protocol in EXTRAS else {}) | shared | own

    redaction.remember(url, options)
    try:
        chained = {protocol: arguments(protocol) for protocol in protocols}
        outer = url.partition("://")[0]
        return _STORES.get(EXTRAS.get(outer, outer), Store).connect(
            url, chained if len(protocols) > 1 else chained[outer]
        )
    except ImportError as error:
        extra = next((EXTRAS[protocol] for protocol in protocols if protocol in EXTRAS), None)
        remedy = f"install beam-bpe with its {extra} extra, as in pip install '.[{extra}]'" if extra else error
        raise InputError(redaction.redact(f"{url} needs a storage driver: {remedy}")) from None
    except Exception as error:
        raise InputError(redaction.redact(f"cannot use {url}: {error}")) from None
