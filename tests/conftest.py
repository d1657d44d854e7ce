import os
import runpy
import signal
import sys
import uuid
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.makers import hub_folder
from tests.support import ROOT, free_port, real_documents, server, write_corpus

GUARD = Path(__file__).parent / "guard"
runpy.run_path(str(GUARD / "sitecustomize.py"))
os.environ.setdefault("NUMBA_BOUNDSCHECK", "1")
os.environ.update(
    PYTHONPATH=os.pathsep.join([str(GUARD), str(ROOT)]),
    NO_GCE_CHECK="true",
    AWS_EC2_METADATA_DISABLED="true",
    GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT="false",  # or gcsfs asks Google, over gRPC, what kind a bucket is
    TOKENIZERS_PARALLELISM="false",
    NO_PROXY="127.0.0.1,localhost",
)
# A suite that was started in the background ignores Ctrl-C, and so would every process that it starts.
signal.signal(signal.SIGINT, signal.default_int_handler)
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    """A folder of JSON Lines with `real_documents()`."""
    return write_corpus(tmp_path_factory.mktemp("corpus"), real_documents())


@pytest.fixture(scope="session")
def model(corpus, tmp_path_factory):
    """What a local run makes of `corpus` with `vocab_size=2000` and no other option."""
    import pipelines

    folder = tmp_path_factory.mktemp("model")
    pipelines.train(corpus, output=folder, vocab_size=2000, quiet=True)
    return folder


@pytest.fixture(scope="session")
def gpt2():
    return hub_folder("openai-community/gpt2") / "tokenizer.json"


@pytest.fixture(scope="session")
def roberta():
    return hub_folder("FacebookAI/roberta-base") / "tokenizer.json"


@pytest.fixture(scope="session")
def s3_options():
    """Storage options for a moto server."""
    port = free_port()
    with server([sys.executable, ROOT / "tests/s3_server.py", port], port):
        yield {
            "s3": {
                "endpoint_url": f"http://127.0.0.1:{port}",
                "key": "test-key-id",
                "secret": "test-secret-0451",
            }
        }


@pytest.fixture
def s3(s3_options):
    """The URL of a new bucket."""
    import fsspec

    bucket = uuid.uuid4().hex
    fsspec.filesystem("s3", **s3_options["s3"]).mkdir(bucket)
    return f"s3://{bucket}"


@pytest.fixture(scope="session")
def gcs_options():
    """Storage options for a GCS emulator."""
    port = free_port()
    start = ["-m", "gcp_storage_emulator", "start", "--host", "127.0.0.1", "--port", port, "--in-memory"]
    with server([sys.executable, *start], port):
        yield {"gs": {"endpoint_url": f"http://127.0.0.1:{port}", "token": "anon", "project": "test"}}


@pytest.fixture
def gcs(gcs_options):
    """The URL of a new bucket."""
    import fsspec

    bucket = uuid.uuid4().hex
    fsspec.filesystem("gs", **gcs_options["gs"]).mkdir(bucket)
    return f"gs://{bucket}"
