"""Loopback stores with the delays, limits and refusals of real ones.

In this process:

    with GcsStore(delay=0.03) as store:
        store.mount("corpus/web", folder)             # served from the disk, as it is now
        store.make_bucket("models")
        store.put("corpus/a.txt", gzip.compress(text), encoding="gzip")
        store.deny("list", "delete", "overwrite")     # 403
        store.throttle(2, seconds=90)                 # the next two requests get 429 and Retry-After
        pipelines.train("gs://corpus/web", output="gs://models/v1", storage_options=store.options)
        store.counts()                                # Counter({"read": 12, "list": 3, "write": 20})
        store.log                                     # every request: kind, path, status, bytes sent

In a process of its own, so that it takes nothing from the interpreter that is being measured:

    with gcs_process({"corpus/web": folder}, buckets=["models"], delay=0.03) as store:
        ...                                           # store.options, store.counts(), store.bytes_sent(), store.reset()

    python -m tests.stores --mount corpus/web=FOLDER --bucket models --delay 0.03    # prints its address

Clients need `ENVIRONMENT` among their variables, or their libraries look for a cloud.

| Class      | Stands in for                                                                  |
|------------|--------------------------------------------------------------------------------|
| `GcsStore` | Cloud Storage's JSON API                                                       |
| `HubStore` | The Hugging Face Hub                                                           |
| `WebStore` | A web server with ranges, ETags and encodings                                  |
| `S3Front`  | S3: it passes requests on to moto, and adds the delay, the faults and the log  |
| `AzureFront` | Azure Blob Storage, likewise in front of Azurite                             |

The kinds of request are `read`, `stat`, `list`, `write`, `copy`, `delete`, `batch` (many deletions) and `bucket`.
"""

from tests.stores.fronts import AzureFront, S3Front
from tests.stores.gcs import GcsStore
from tests.stores.hub import HubStore
from tests.stores.process import gcs_process
from tests.stores.web import WebStore

__all__ = ["ENVIRONMENT", "AzureFront", "GcsStore", "HubStore", "S3Front", "WebStore", "gcs_process"]

ENVIRONMENT = {
    "NO_GCE_CHECK": "true",
    "AWS_EC2_METADATA_DISABLED": "true",
    "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",  # or gcsfs asks, over gRPC, what kind a bucket is
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "NO_PROXY": "127.0.0.1,localhost",
}
