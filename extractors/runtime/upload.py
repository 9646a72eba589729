"""`UPLOAD`: a destination that returns only when the platform has ingested every file."""

import re
import time
from collections.abc import Callable, Sequence
from datetime import timedelta
from functools import partial
from typing import TypeVar

from nominal.core import Dataset, DatasetFile, NominalClient
from nominal.core.dataset_file import IngestStatus, IngestWaitType, wait_for_files_to_ingest

from extractors.errors import InvalidConfig, OutputFailed, listed, shown
from extractors.runtime.outputs import Output
from extractors.runtime.platform import DEFAULT_PROFILE, calling_platform, client_of_profile, retrying
from extractors.runtime.run import Run
from extractors.runtime.settings import Settings

LONGEST_INGEST = timedelta(hours=1)

T = TypeVar("T")


class Upload:
    def __init__(self, settings: Settings, run: Run) -> None:
        """Finds the dataset, so that a wrong one or a wrong token fails before anything is read."""
        if run.hosted:
            # Which also keeps a job from using the container's credentials, or sending requests where it likes.
            raise InvalidConfig("The platform itself ingests the output of a hosted run, so it does not take UPLOAD.")
        self._run, self._client = run, _client(settings)
        self._dataset = _find_dataset(self._client, str(settings.upload))
        self._units_set: dict[str, str] = {}

    def __call__(self, outputs: Sequence[Output]) -> None:
        files = [self._send(output) for output in outputs]
        action, deadline = f"ingest into {self._dataset.rid}", time.monotonic() + LONGEST_INGEST.total_seconds()
        ended = self._retrying(action, partial(_wait_for, files, deadline))
        with calling_platform(action):
            _require_ingested(ended)
        self._set_units({name: unit for output in outputs for name, unit in output.units.items()})
        self._run.counts["files ingested"] += len(files)

    def _retrying(self, action: str, call: Callable[[], T]) -> T:
        def stops_within(pause: float) -> bool:
            self._run.counts["upload retries"] += 1
            return self._run.stop.wait(pause)

        return retrying(action, call, stops_within)

    def _send(self, output: Output) -> DatasetFile:
        from extractors.runtime.ingest import ingest, store  # most runs need not pay for this part of the SDK

        action = f"upload {output.path.name}"
        address = self._retrying(action, partial(store, self._client, output.path))
        return self._retrying(action, partial(ingest, self._dataset, address, output))

    def _set_units(self, units: dict[str, str]) -> None:
        """A channel exists only once it has had a value, so one that is missing is tried again with the next part."""
        wanted = dict(units.items() - self._units_set.items())
        if not wanted:
            return

        def apply() -> dict[str, str | None]:
            self._dataset.set_channel_units(wanted, allow_display_only_units=True)
            return {channel.name: channel.unit for channel in self._dataset.get_channels(names=list(wanted))}

        found = self._retrying(f"set the units of {listed(wanted)}", apply)
        for name, unit in wanted.items():
            if found.get(name) == unit:
                self._units_set[name] = unit
            else:
                self._run.note(f"The dataset has no channel {shown(name)} yet, so its unit {shown(unit)} is not set.")


def _client(settings: Settings) -> NominalClient:
    if settings.upload_token is None:
        if settings.upload_url or settings.upload_workspace:  # a profile's token goes only to the profile's address
            raise InvalidConfig("UPLOAD_URL and UPLOAD_WORKSPACE need UPLOAD_TOKEN. A profile has its own.")
        return client_of_profile(settings.upload_profile or DEFAULT_PROFILE, "UPLOAD_PROFILE or UPLOAD_TOKEN")
    if settings.upload_profile:
        raise InvalidConfig("Set UPLOAD_PROFILE or UPLOAD_TOKEN, not both.")
    token = settings.upload_token.get_secret_value().strip()
    if not re.fullmatch(r"[!-~]+", token):
        raise InvalidConfig("UPLOAD_TOKEN holds a space, a line break or another character that no token has.")
    address = [settings.upload_url.rstrip("/")] if settings.upload_url else []
    with calling_platform("use UPLOAD_URL"):
        return NominalClient.from_token(token, *address, workspace_rid=settings.upload_workspace)


def _find_dataset(client: NominalClient, rid: str) -> Dataset:
    with calling_platform(f"open the dataset {shown(rid)} that UPLOAD names"):
        client.get_workspace()
        try:
            dataset = client.get_dataset(rid)
        except ValueError as error:
            raise InvalidConfig(
                f"UPLOAD is {shown(rid)}, which is not the RID of a dataset that you can see."
            ) from error
    if dataset.is_archived:
        raise InvalidConfig(f"UPLOAD is {shown(rid)}, which is archived.")
    return dataset


def _wait_for(files: Sequence[DatasetFile], deadline: float) -> list[DatasetFile]:
    """Those that have ended come first, since one failure ends the wait for the others."""
    done, waiting = wait_for_files_to_ingest(
        files,
        poll_interval=timedelta(seconds=0.5),
        timeout=timedelta(seconds=max(deadline - time.monotonic(), 0)),
        return_when=IngestWaitType.FIRST_EXCEPTION,
    )
    return [*done, *waiting]


def _require_ingested(files: Sequence[DatasetFile]) -> None:
    """The SDK's wait also ends for a file that is deleted, missing or in a state that it does not know."""
    for file in files:
        if file.ingest_status is IngestStatus.FAILED:
            file.poll_until_ingestion_completed()  # raises, with the platform's reason
        if file.ingest_status is not IngestStatus.SUCCESS:
            raise OutputFailed(f"The platform did not ingest {file.name}: its status is {file.ingest_status.name}.")
