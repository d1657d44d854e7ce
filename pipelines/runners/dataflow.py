"""Google Cloud Dataflow: what is checked before a job, and how it is submitted."""

import contextlib
import math
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from bpe import __version__
from bpe.errors import BpeError, InputError
from bpe.redaction import redact
from bpe.storage import Location
from bpe.types import Json
from pipelines.corpus.plan import shard_cost
from pipelines.runners import wheel
from pipelines.runners.dataflow_job import DataflowJob
from pipelines.runners.display import Display
from pipelines.runners.runner import Job, Runner
from pipelines.spec.running import RunningSpec
from pipelines.work.progress import describe

_PROJECT = re.compile(r"([-a-z0-9.]+:)?[a-z][-a-z0-9]+[a-z0-9]")
_REGION = re.compile(r"[a-z]+(-[a-z]+)+\d+")
_GCS_FOLDER = re.compile(r"gs://[a-z0-9][-_a-z0-9.]+[a-z0-9]/.*")
_LABEL = re.compile(r"[^\W\d_][-\w]{0,62}=[-\w]{0,63}")
_BYTES_A_WORKER = 10**10  # a few minutes' counting, which is about what a worker takes to start
_SECRET_FLAGS = (
    "--s3_access_key_id",
    "--s3_secret_access_key",
    "--s3_session_token",
    "--azure_connection_string",
)


class DataflowRunner(Runner):
    poll_seconds = 5.0  # each poll is a listing, and a read for every worker process that has moved on

    def __init__(self, spec: RunningSpec) -> None:
        super().__init__(spec)
        given = _parse_beam_args(spec.beam_args)
        self._project: str = given["project"] or spec.project or ""
        self._region: str = given["region"] or spec.region or ""
        self._folders = {name: given[name] for name in ("temp_location", "staging_location") if given[name]}
        self._most_workers: int = given["max_num_workers"] or self.workers
        self._is_sized = bool(given["num_workers"]) or given["autoscaling_algorithm"] == "NONE"
        self._template: str | None = given["template_location"]
        self._is_dry_run = bool(given["dry_run"])  # as Beam reads it: even "False" is true
        self.waits = spec.wait and not (self._template or self._is_dry_run)
        self.coordinator_memory = spec.coordinator_memory
        self._protocols: set[str] = set()
        self._warnings: list[str] = []
        self._beam: Any = None
        self._job: DataflowJob | None = None

    def check(self, locations: Sequence[Location]) -> None:
        super().check(locations)
        self._check_names()
        for location in locations:
            protocols = _protocols(location)
            if {"file", "local", "memory"} & protocols:
                raise InputError(
                    f"{location} is on this machine, which Dataflow's workers cannot reach; "
                    "use shared storage, such as gs://BUCKET/FOLDER"
                )
            self._protocols |= protocols
        self._check_folders()
        self._check_credentials()
        if not self.waits and not self.spec.output:
            raise InputError("this command needs its job's result; leave out --dry_run and --template_location")

    def _check_names(self) -> None:
        for name, value, form, example in (
            ("project", self._project, _PROJECT, "my-project"),
            ("region", self._region, _REGION, "us-central1"),
        ):
            if not value:
                raise InputError(f'Dataflow needs a {name}: give --{name}, or {name} = "{example}" in the config')
            if not form.fullmatch(value):
                raise InputError(f"{value!r} is not the ID of a {name}, such as {example}")
        for key, value in self.spec.labels.items():
            if not _LABEL.fullmatch(label := f"{key}={value}") or label != label.lower():
                raise InputError(
                    f"labels: {key!r} and its value may each have up to 63 lower-case letters, "
                    "digits, - and _, and a key starts with a letter"
                )

    def _check_folders(self) -> None:
        """Beam would pass over a bad folder in silence, and make a bucket if none is left."""
        for name, url in self._folders.items():
            if not _GCS_FOLDER.fullmatch(url):
                raise InputError(f"--{name} must be a folder such as gs://BUCKET/FOLDER, and {url} is not")
        work = self.spec.work_dir or self.spec.output
        if work and not self._folders and not work.startswith(("gs://", "gcs://")):
            raise InputError(
                "Dataflow stages its files on Cloud Storage, and the work folder is elsewhere; "
                "give --work-dir gs://BUCKET/FOLDER, or -- --temp_location=gs://BUCKET/FOLDER"
            )

    def _check_credentials(self) -> None:
        for flag in self.spec.beam_args:
            if flag.startswith(_SECRET_FLAGS) or redact(flag) != flag:
                raise InputError(
                    f"{redact(flag).partition('=')[0]} after -- holds a credential, and Dataflow displays "
                    "a job's flags; use the workers' service account, or storage_options"
                )
        storage = self.spec.storage_options
        for table in (storage, storage.get("gs", {}), storage.get("gcs", {})):
            token = table.get("token")
            if isinstance(token, str) and os.path.isfile(token) and not self.spec.worker_image:
                raise InputError(
                    "storage_options: the token is a file on this machine, which Dataflow's workers "
                    "cannot read; name it in GOOGLE_APPLICATION_CREDENTIALS, and they will use their "
                    "service account"
                )

    def beam_runner(self) -> Any:
        from apache_beam.runners.dataflow import dataflow_runner

        self._beam = dataflow_runner.DataflowRunner()
        return self._beam

    @contextlib.contextmanager
    def flags(self, job: Job) -> Iterator[list[str]]:
        self._job = None
        # The run's folder is cleaned up. If no launcher waits, that happens while the job still runs.
        flags = self._service_flags(job.command, job.work.file("") if self.waits else job.work.root)
        flags.append(f"--job_name=bpe-{job.command}-{job.work.run.lower()}")
        flags += [] if self._is_sized else [f"--num_workers={self._first_workers(job)}"]
        self._warnings = [] if self._is_dry_run else list(self._soft_deletes(job.work.root))
        with tempfile.TemporaryDirectory(prefix="bpe-") as folder, self._explained():
            if image := self.spec.worker_image:
                flags += [f"--sdk_container_image={image}", "--sdk_location=container"]
            else:
                package = wheel.write_wheel(Path(folder), wheel.requirements(self._protocols))
                flags.append(f"--extra_package={package}")
            yield flags
        if self._is_dry_run:
            job.work.abandon()

    def _first_workers(self, job: Job) -> int:
        """Dataflow sizes a job by its input, which here is a few kB of tickets, whatever the corpus."""
        unread = [shard for shard in job.shards if not shard.stored]
        wanted = math.ceil(sum(map(shard_cost, unread)) / _BYTES_A_WORKER)
        return max(1, min(wanted, len(unread), self._most_workers))

    def _soft_deletes(self, work: Location) -> Iterator[str]:
        """Warnings. Beam has its own, in a log that we keep quiet, and knows nothing of the work folder."""
        folders = [work, *(Location.of(url, self.spec.storage_options) for url in self._folders.values())]
        for bucket, folder in {folder.path.partition("/")[0]: folder for folder in folders}.items():
            if seconds := folder.retention():
                yield (
                    f"gs://{bucket} keeps deleted files for {seconds / 86400:.0f} days, and bills them. This job "
                    "deletes its work files there; give --work-dir and any temporary folders a bucket without soft "
                    "delete (gcloud storage buckets create gs://NAME --soft-delete-duration=0)"
                )

    def _service_flags(self, kind: str, work: Location) -> list[str]:
        labels = {"beam-bpe": kind, "beam-bpe-version": re.sub(r"\W", "-", __version__), **self.spec.labels}
        # One folder from the user serves for both.
        default = next(iter(self._folders.values()), None) or f"gs://{work.path}/dataflow"
        return [
            "--runner=DataflowRunner",
            f"--project={self._project}",
            f"--region={self._region}",
            f"--temp_location={default}",
            f"--staging_location={default}",
            # Or the workers would log the launcher's `pip freeze`, with any private URLs in it.
            "--experiments=disable_logging_submission_environment",
            *(f"--label={key}={value}" for key, value in labels.items()),
            *([f"--max_num_workers={self.spec.workers}"] if self.spec.workers else []),
        ]

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        """Around a submission, whose errors come from Beam and from several Google clients."""
        try:
            yield
        except BpeError:
            raise
        except Exception as error:
            if isinstance(error, ValueError) and "validations errors" in str(error):
                problems = str(error).partition("\n")[2]
                raise InputError(redact(f"Beam refused the job's options:\n{problems}")) from None
            cure = (
                f"\nCheck that you are logged in (gcloud auth application-default login), that "
                f"{self._project} has the Dataflow API enabled, and that you may create jobs there."
            )
            is_denied = getattr(error, "code", None) in (401, 403)
            raise BpeError(f"cannot submit the job to Dataflow: {describe(error)}{cure * is_denied}") from error

    def submitted(self, result: Any, display: Display) -> Json:
        for warning in self._warnings:
            display.warn(warning)
        if self._is_dry_run:
            return {"submitted": False}
        if self._template:
            return {"submitted": False, "template": self._template}
        self._job = DataflowJob(result, self._beam.dataflow_client, self._project, self._region, display)
        if self.waits:  # else the summary, which follows at once, has the link
            display.say(f"Submitted to Dataflow: {self._job.url}")
        return {"submitted": True, "job_id": self._job.id, "job_url": self._job.url}

    def wait(self, result: Any) -> Json:
        assert self._job
        return self._job.wait()

    def cancel(self, result: Any) -> None:
        if self._job:
            self._job.cancel()

    def run_empty_job(self, work: Location) -> None:
        """For a Flex Template launch with nothing to do, which Dataflow fails unless it yields a job."""
        import apache_beam as beam
        from apache_beam.options.pipeline_options import PipelineOptions

        flags = [*self._service_flags("nothing", work), *self.spec.beam_args]
        with self._explained():
            options = PipelineOptions(flags, save_main_session=False, num_workers=1)
            pipeline = beam.Pipeline(self.beam_runner(), options)
            _ = pipeline | beam.Impulse() | "Nothing to do" >> beam.Map(len)
            pipeline.run()


def _parse_beam_args(flags: Sequence[str]) -> dict[str, Any]:
    try:
        from apache_beam.options.pipeline_options import PipelineOptions
        from apache_beam.runners.dataflow.internal import apiclient  # noqa: F401
    except ImportError:
        raise InputError("--runner dataflow needs beam-bpe's gcp extra, as in pip install '.[gcp]'") from None
    try:
        return PipelineOptions(list(flags)).get_all_options(retain_unknown_options=True)
    except SystemExit:  # from Beam's parser, which has said why
        raise InputError("Beam refused the arguments after --") from None


def _protocols(location: Location) -> set[str]:
    """Of each link in a chain such as `zip://a.txt::gs://bucket/a.zip`."""
    *outer, last = location.origin.split("::")
    return {link.partition("://")[0] for link in outer} | {last.partition("://")[0] if "://" in last else "file"}
