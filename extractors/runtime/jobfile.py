"""Reading job files, and filling `${NAME}`."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

import yaml

from extractors import limits
from extractors.errors import InvalidConfig, LimitExceeded, shown
from extractors.model import Numeral
from extractors.runtime.redaction import add_secret

_VARIABLE = re.compile(r"\$(\$?)\{([A-Za-z_][A-Za-z0-9_]*)(?::-([^}]*))?\}")
_MOST_VALUES = 200_000


class _Loader(yaml.SafeLoader):
    """YAML without its traps: `NO`, `0017`, `1.10`, `12:30` and dates stay text, and a repeated key is an error."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = set()
        for key, _ in node.value:
            if isinstance(key.value, str) and key.value in keys:
                raise yaml.MarkedYAMLError(
                    problem=f"the key {shown(key.value)} is given twice", problem_mark=key.start_mark
                )
            keys.add(key.value if isinstance(key.value, str) else None)
        return super().construct_mapping(node, deep)


for _tag, _pattern in {
    "bool": "true|True|TRUE|false|False|FALSE",
    "null": "~|null|Null|NULL|",
    "int": "-?(?:0|[1-9][0-9]*)",
    "float": r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?",
    "merge": "<<",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"(?:{_pattern})$"), None)
_Loader.add_constructor("tag:yaml.org,2002:float", lambda _, node: _fraction(node.value))


def _fraction(text: str) -> float | Numeral:
    return float(text) if repr(float(text)) == text else Numeral(text)


def read_job_file(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            data = file.read(limits.JOB_FILE_BYTES + 1)
    except OSError as error:
        raise InvalidConfig(f"Cannot read the job file {path}: {error.strerror}.") from None
    if len(data) > limits.JOB_FILE_BYTES:
        raise LimitExceeded(f"The job file {path} is larger than {limits.JOB_FILE_BYTES // limits.MIB} MiB.")
    return parse_document(data, f"The job file {path}", is_json=path.suffix.lower() == ".json")


def parse_document(data: bytes | str, what: str, is_json: bool = False) -> Any:
    """Errors give the place but never the text, which may hold a secret."""
    try:
        document = json.loads(data, parse_float=_fraction) if is_json else yaml.load(data, Loader=_Loader)
    except json.JSONDecodeError as error:
        problem = f"line {error.lineno}: {error.msg}"
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        problem = f"line {line}: " + re.sub(r"(alias|tag|handle) .*", r"\1", error.problem or "")
    except (yaml.YAMLError, ValueError):
        problem = "it is not UTF-8 text"
    except RecursionError:
        raise LimitExceeded(f"{what} is nested more than {limits.NESTING_DEPTH} levels deep.") from None
    else:
        _check_size(document, what)
        return document
    raise InvalidConfig(f"{what} is not valid {'JSON' if is_json else 'YAML'}: {problem}.")


def fill(value: Any, variables: Mapping[str, str], hosted: bool) -> Any:
    """Fills `${NAME}` and `${NAME:-default}` in all text. `$${NAME}` stands for the text `${NAME}`."""

    def filled(found: re.Match[str]) -> str:
        escape, name, default = found.groups()
        if escape:
            return found[0][1:]
        if name not in variables and default is None:
            where = "VARS, which is all that a hosted run can see" if hosted else "VARS or the environment"
            raise InvalidConfig(f"${{{name}}} is not set in {where}.")
        add_secret(variables.get(name))
        return variables.get(name) or default or ""

    if isinstance(value, str) and "${" in value:
        return _VARIABLE.sub(filled, value)
    if isinstance(value, Mapping):
        return {key: fill(item, variables, hosted) for key, item in value.items()}
    return [fill(item, variables, hosted) for item in value] if isinstance(value, list) else value


def variable_names(text: str) -> list[str]:
    return [name for escape, name, _ in _VARIABLE.findall(text) if not escape]


def _check_size(document: Any, what: str) -> None:
    """Aliases let a small file stand for a huge or endless one."""
    level, count = [document], 0
    for _ in range(limits.NESTING_DEPTH):
        containers = [
            item.values() if isinstance(item, dict) else item for item in level if isinstance(item, dict | list)
        ]
        count += sum(map(len, containers))
        if count > _MOST_VALUES:
            raise LimitExceeded(f"{what} holds more than {_MOST_VALUES:,} values.")
        if not (level := [item for container in containers for item in container]):
            return
    raise LimitExceeded(f"{what} is nested more than {limits.NESTING_DEPTH} levels deep.")
