"""Running an extractor through `convert.run()`, and reading back what it wrote."""

import json
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.csv as csv
import pyarrow.parquet as pq
from nominal.experimental.extractor import Extractor


@dataclass(frozen=True)
class Result:
    """An output directory."""

    directory: Path

    @property
    def manifest(self) -> list[dict[str, Any]]:
        """The manifest's outputs."""
        outputs: list[dict[str, Any]] = json.loads((self.directory / "manifest.json").read_text())["outputs"]
        return outputs

    @property
    def files(self) -> list[Path]:
        """The declared files, in order."""
        if (self.directory / "manifest.json").exists():
            return [self.directory / output["relativePath"] for output in self.manifest]
        [only] = self.directory.iterdir()
        return [only]

    @property
    def tables(self) -> dict[str, pa.Table]:
        """Each table by the stem of its file."""
        readers = {".parquet": lambda path: pq.ParquetFile(path).read(), ".csv": csv.read_csv}
        return {path.stem: readers[path.suffix](path) for path in self.files if path.suffix in readers}

    @property
    def table(self) -> pa.Table:
        """All tables, end to end."""
        return pa.concat_tables(self.tables.values(), promote_options="default")

    @property
    def columns(self) -> dict[str, list[Any]]:
        columns: dict[str, list[Any]] = self.table.to_pydict()
        return columns

    @property
    def types(self) -> dict[str, str]:
        return {field.name: str(field.type) for field in self.table.schema}

    @property
    def rejects(self) -> list[dict[str, Any]]:
        logs = (path for path in self.files if path.name.startswith("rejects") and path.suffix == ".jsonl")
        return [json.loads(line) for path in logs for line in path.read_text().splitlines()]


def run(convert: Extractor[Any], directory: Path, /, *, hosted: bool = False, **settings: Any) -> Result:
    """Runs into `directory`, as the platform would if `hosted`. Settings that are not parameters go in a job file."""
    directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        variables = as_variables(convert, settings, Path(folder)) | {"OUTPUT_DIR": str(directory)}
        convert.run(env=platform_variables(convert, variables) if hosted else variables, exit=False)
    return Result(directory)


def as_variables(convert: Extractor[Any], settings: Mapping[str, Any], folder: Path) -> dict[str, str]:
    """Settings as a container's variables. A job file for those that are not parameters is written to `folder`."""
    declared = convert.registration_kwargs()
    names = {spec.environment_variable for spec in declared["inputs"]}
    names |= {spec.environment_variable for spec in declared["parameters"]}
    variables = {
        name.upper(): json.dumps(value) if isinstance(value, bool | dict | list) else str(value)
        for name, value in settings.items()
        if name.upper() in names and value is not None
    }
    if job := {name: value for name, value in settings.items() if name.upper() not in names}:
        assert "CONFIG" not in variables, f"{sorted(job)} are not parameters, so they belong in the given job file"
        (folder / "job.json").write_text(json.dumps(job, default=str))
        variables["CONFIG"] = str(folder / "job.json")
    return variables


def platform_variables(convert: Extractor[Any], variables: Mapping[str, str]) -> dict[str, str]:
    """`variables`, with those that the platform adds for a registered image."""
    declared = convert.registration_kwargs()
    inputs = [
        {
            "environmentVariable": spec.environment_variable,
            "name": spec.name,
            "path": variables[spec.environment_variable],
        }
        for spec in declared["inputs"]
        if spec.environment_variable in variables
    ]
    parameters = [
        {"environmentVariable": spec.environment_variable, "name": spec.name, "required": spec.required}
        for spec in declared["parameters"]
    ]
    return {
        **variables,
        "_NOMINAL_OUTPUT_FORMAT": declared["output_format"].value,
        "_NOMINAL_INPUTS": json.dumps(inputs),
        "_NOMINAL_PARAMETERS": json.dumps(parameters),
    }
