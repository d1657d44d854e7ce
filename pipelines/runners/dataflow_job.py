"""A job that Dataflow has taken: its link, its messages, its end and its counters."""

import re
import time
from typing import Any

from bpe.errors import BpeError
from bpe.redaction import redact
from bpe.types import Json
from pipelines.runners.display import Display
from pipelines.work.progress import describe

_FIRST_PAUSE = 0.25
_LONGEST_PAUSE = 10.0
_REASON_SECONDS = 30  # a failed job's reason may come this long after its state


class DataflowJob:
    def __init__(self, result: Any, client: Any, project: str, region: str, display: Display) -> None:
        self._result = result
        self._client = client
        self._display = display
        self.id: str = result.job_id()
        self.url = f"https://console.cloud.google.com/dataflow/jobs/{region}/{self.id}?project={project}"
        self._errors: list[str] = []
        self._read_until: Any = None

    def wait(self) -> Json:
        """Beam's own waiting would hide the service's warnings, and raise a worker's whole traceback."""
        try:
            state = self._final_state()
        except Exception as error:
            raise BpeError(
                f"lost touch with the Dataflow job: {describe(error)}\n"
                f"Its steps are asked to stop; see that it ends, at {self.url}"
            ) from error
        if state == "DONE":
            return self._counters()
        # A step's own error says more than the service's report that the step failed four times.
        reason = max(self._errors, key=lambda text: "Traceback" in text, default="")
        ending = "failed" if state == "FAILED" else f"was {state.lower()}"
        raise BpeError(
            f"the Dataflow job {ending}{': ' + _gist(reason) if reason else ''}\n"
            f"Its logs are at {self.url}\nRunning the command again reuses the finished work."
        )

    def cancel(self) -> None:
        self._display.say(f"Cancelling the Dataflow job {self.id}")
        try:
            self._result.cancel()
        except Exception as error:
            self._display.warn(f"the job may still run, so cancel it at {self.url} ({describe(error)})")

    def _final_state(self) -> str:
        from apache_beam.runners.runner import PipelineState

        pause = _FIRST_PAUSE
        shown = PipelineState.UNKNOWN
        while True:
            state = self._result.state
            self._read_messages()
            if PipelineState.is_terminal(state):
                break
            if state != shown:
                shown = state
                self._display.say(f"The job is {state.lower().replace('_', ' ')}.")
            time.sleep(pause)
            pause = min(pause * 1.25, _LONGEST_PAUSE)
        deadline = time.monotonic() + _REASON_SECONDS
        while state == PipelineState.FAILED and not self._errors and time.monotonic() < deadline:
            time.sleep(pause)
            self._read_messages()
        return state

    def _read_messages(self) -> None:
        """Warnings are shown at once: a job that is short of quota waits, and only they say why."""
        since = self._read_until
        page = None
        while True:
            messages, page = self._client.list_messages(
                self.id, start_time=since, page_token=page, minimum_importance="JOB_MESSAGE_WARNING"
            )
            for message in messages:
                self._read_until = message.time
                text = redact(message.message_text)
                if message.message_importance.name != "JOB_MESSAGE_ERROR":
                    self._display.warn(f"Dataflow: {_gist(text)}")
                elif text not in self._errors:
                    self._errors.append(text)
            if not page:
                return

    def _counters(self) -> Json:
        from apache_beam.metrics import MetricsFilter

        from pipelines.steps.graph import METRICS_NAMESPACE

        try:
            found = self._result.metrics().query(MetricsFilter().with_namespace(METRICS_NAMESPACE))
        except Exception as error:  # the output is published, so this is not worth failing for
            self._display.warn(f"cannot read the job's counters: {describe(error)}")
            return {}
        counters = dict(sorted((counter.key.metric.name, counter.result) for counter in found["counters"]))
        if counters:
            self._display.say("Counters: " + ", ".join(f"{name} {n:,}" for name, n in counters.items()))
        return {"counters": counters}


def _gist(message: str) -> str:
    """One line: of a traceback the error that it ends with, and of anything else the first."""
    if "Traceback" in message and (errors := re.findall(r"^[\w.]+: .*", message, re.M)):
        return errors[-1]
    return message.strip().partition("\n")[0]
