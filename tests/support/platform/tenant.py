"""What the stand-in platform holds, and how it ingests."""

import json
import shutil
import uuid
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa
import pyarrow.csv as csv
import pyarrow.parquet as pq
import yaml
from nominal.core import NominalClient
from nominal.protos.registry.v2 import registry_pb2

TOKEN = "dummy-platform-token-5f2c"
WORKSPACE = "ri.security.test.workspace.1"
DATASET = "ri.catalog.test.dataset.1"
CONTAINER_SECRET = "dummy-credential-of-the-platform"
"""In the environment of each container that the platform starts, as `PLATFORM_CREDENTIAL`."""


@dataclass
class File:
    name: str
    table: pa.Table
    timestamp: tuple[str, str]
    """The column and its unit."""
    tags: dict[str, str]
    is_log: bool
    statuses: list[str]
    """One for each time that it is asked after. The last stays."""
    job: str | None = None
    id: str = field(default_factory=lambda: str(uuid.uuid4()))


@dataclass
class Tenant:
    folder: Path
    url: str
    extractors: dict = field(default_factory=dict)
    images: dict = field(default_factory=dict)
    loaded_images: dict = field(default_factory=dict)
    """The engine's id for each image, by its RID."""
    uploads: dict = field(default_factory=dict)
    """The file name of each upload, by its id."""
    part_sizes: list = field(default_factory=list)
    files: list[File] = field(default_factory=list)
    units: dict = field(default_factory=dict)
    jobs: dict = field(default_factory=dict)
    """How each job's container ended."""
    statuses_of: object = lambda name: ["queued", "ingesting", "success"]
    on_poll: object = lambda: None
    stalled_parts: int = 0
    ingest_requests: list = field(default_factory=list)
    faults: dict = field(default_factory=dict)
    """For a word in a request's path, the HTTP statuses to answer before it succeeds."""

    @property
    def settings(self):
        return {"upload": DATASET, "upload_url": self.url, "upload_token": TOKEN}

    def client(self):
        return NominalClient.from_token(TOKEN, self.url)

    def home(self, profile="default", token=TOKEN):
        """A home folder that holds a profile for this server."""
        path = self.folder / "home/.config/nominal/config.yml"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(yaml.safe_dump({"version": 2, "profiles": {profile: {"base_url": self.url, "token": token}}}))
        return str(self.folder / "home")

    def object(self, location):
        return self.folder / location.removeprefix("s3://")

    def channels(self):
        """Only a column that has had a value is a channel."""
        return {
            name
            for file in self.files
            for name in file.table.column_names
            if file.statuses == ["success"] and file.table[name].null_count < file.table.num_rows
        }

    def ingest(self, path, timestamp, tags, job=None):
        readers = {
            ".parquet": lambda: pq.ParquetFile(path).read(),
            ".csv": lambda: csv.read_csv(path),
            ".jsonl": lambda: pa.Table.from_pylist([json.loads(line) for line in path.read_text().splitlines()]),
        }
        table, is_log = readers[path.suffix](), path.suffix == ".jsonl"
        needed = {timestamp[0], *tags.values(), *["MESSAGE"] * is_log}
        statuses = list(self.statuses_of(path.name)) if needed <= set(table.column_names) else ["error"]
        self.files.append(File(path.name, table, timestamp, tags, is_log, statuses, job))
        return self.files[-1]

    def load_image(self, rid, location):
        from tests.support.images import inspect, podman

        name = podman("load", "--quiet", "--input", self.object(location)).stdout.split()[-1]
        self.loaded_images[rid] = inspect(name)["Id"]
        self.object(location).unlink()

    def run_job(self, extractor_rid, sources, arguments):
        """Runs the active image by the registered contract alone, and ingests what it declares."""
        from tests.support.images import Finished, podman, run_arguments

        job, image = f"ri.ingest.test.job.{len(self.jobs)}", self.extractors[extractor_rid].active_container_image
        inputs, output = self.folder / job / "input", self.folder / job / "output"
        inputs.mkdir(parents=True)
        paths = {name: f"/input/{Path(shutil.copy(self.object(at), inputs)).name}" for name, at in sources.items()}
        output_format = registry_pb2.FileOutputFormat.Name(image.file_output_format).removeprefix("FILE_OUTPUT_FORMAT_")
        given = [spec for spec in image.inputs if spec.environment_variable in paths]
        variables = {
            **{spec.environment_variable: arguments.get(spec.environment_variable) for spec in image.parameters},
            **paths,
            "OUTPUT_DIR": "/output",
            "PLATFORM_CREDENTIAL": CONTAINER_SECRET,
            "_NOMINAL_OUTPUT_FORMAT": output_format,
            "_NOMINAL_INPUTS": json.dumps([_spec(spec, path=paths[spec.environment_variable]) for spec in given]),
            "_NOMINAL_PARAMETERS": json.dumps([_spec(spec, required=spec.required) for spec in image.parameters]),
        }
        variables = {name: value for name, value in variables.items() if value is not None}
        done = podman(*run_arguments(variables, inputs, output), self.loaded_images[image.rid], check=False)
        self.jobs[job] = Finished(done.returncode, done.stdout + done.stderr, output)
        if done.returncode == 0 and output_format == "MANIFEST":
            for entry in json.loads((output / "manifest.json").read_text())["outputs"]:
                timestamp = entry["timestampMetadata"]["seriesName"], entry["timestampMetadata"]["epochTimeUnit"]
                self.ingest(output / entry["relativePath"], timestamp, entry.get("tagColumns") or {}, job)
        elif done.returncode == 0:
            [only] = output.iterdir()
            default = image.default_timestamp_metadata
            self.ingest(
                only, (default.series_name, default.timestamp_type.absolute.epoch_of_time_unit.time_unit), {}, job
            )
        return job


def _spec(spec, **more):
    return {"environmentVariable": spec.environment_variable, "name": spec.name, **more}
