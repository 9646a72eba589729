"""PyCharter's and Nodestream's ways of writing a job, as ours."""

import glob
from collections.abc import Mapping
from typing import Any

from extractors.errors import InvalidConfig, shown, suggestion

_TYPES = {"mongo": "mongodb", "redis": "redis-streams", "redis-stream": "redis-streams"}
_IMPLEMENTATIONS = {
    "AthenaExtractor": "athena",
    "DynamoDBExtractor": "dynamodb",
    "FileExtractor": "file-set",
    "QueueExtractor": "sqs",
    "RemoteFileExtractor": "remote-file",
    "S3Extractor": "cloud-storage",
    "SimpleApiExtractor": "http",
    "StreamExtractor": "kafka",
    "TimeToLiveConfigurationExtractor": "ttl",
    "UnifiedFileExtractor": "file-set",
}
_NODESTREAM_KEYS = {"kafka": {"max_records": "batch_size"}}
_NODESTREAM_IMPLIES = {"cloud-storage": {"provider": "s3"}}


def source_id(name: str) -> str:
    spelled = name.strip().lower().replace("_", "-")
    return _TYPES.get(spelled, spelled)


def unwrap(job: Any) -> tuple[str | None, dict[str, Any]]:
    """The id of the source that a job names, if it does, and its settings."""
    if isinstance(job, list) and len(job) == 1:
        job = job[0]
    if not isinstance(job, Mapping):
        raise InvalidConfig("A job is a mapping of settings, or a list of one such mapping.")
    settings = {str(key): value for key, value in job.items()}
    if isinstance(settings.get("source"), Mapping):
        inner = settings.pop("source")
        return unwrap({**settings, **inner})
    if "implementation" in settings:
        return _from_nodestream(settings)
    if "type" not in settings:
        return None, settings
    named = source_id(str(settings.pop("type")))
    return "file-set" if named == "file" and glob.has_magic(str(settings.get("path", ""))) else named, settings


def respell(settings: Mapping[str, Any], spellings: Mapping[str, str]) -> dict[str, Any]:
    """Settings under our names. Of several spellings the first listed wins; ours wins unless it is listed later."""
    result = dict(settings)
    ranked = [*((name, name) for name in spellings.values() if name not in spellings), *spellings.items()]
    found: dict[str, Any] = {}
    for spelling, name in ranked:
        outer, _, inner = spelling.partition(".")
        if not inner:
            value = result.pop(outer, None)
        elif isinstance(result.get(outer), Mapping):
            rest = result[outer] = dict(result[outer])
            value = rest.pop(inner, None)
            if not rest:
                del result[outer]
        else:
            continue
        if value not in (None, ""):
            found.setdefault(name, value)
    return result | found


def _from_nodestream(settings: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    name = str(settings.pop("implementation")).replace(":", ".").rpartition(".")[2]
    if name not in _IMPLEMENTATIONS:
        raise InvalidConfig(
            f"No source stands for the implementation {shown(name)}.{suggestion(name, _IMPLEMENTATIONS)}"
        )
    arguments = settings.pop("arguments", None) or {}
    if not isinstance(arguments, Mapping):
        raise InvalidConfig("A job's arguments are a mapping of settings.")
    named = _IMPLEMENTATIONS[name]
    arguments = respell(arguments, _NODESTREAM_KEYS.get(named, {}))
    if source_id(str(connector := arguments.pop("connector", named))) != named:
        raise InvalidConfig(f"The connector of a {name} is {named}, not {shown(connector)}.")
    return named, {**_NODESTREAM_IMPLIES.get(named, {}), **arguments, **settings}
