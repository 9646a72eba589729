"""DBC files, read with cantools, and which message each frame is."""

from collections.abc import Iterable
from pathlib import Path

from extractors import limits
from extractors.clients.recordings.can import j1939
from extractors.clients.recordings.can.signals import Decoder
from extractors.clients.recordings.imports import import_deferring
from extractors.clients.recordings.recording import Recording, RecordingOptions
from extractors.errors import AmbiguousInput, LimitExceeded, MalformedInput, shown
from extractors.formats.decoding import as_utf8
from extractors.formats.stream import Stream, open_path

DBC_BYTES = 64 * limits.MIB

_Messages = dict[tuple[int, bool], Decoder]


class Databases:
    def __init__(self, recording: Recording) -> None:
        settings, self._run = recording.settings, recording.run
        options = settings if isinstance(settings, RecordingOptions) else RecordingOptions.model_construct()
        files = {path: self._read(path) for path in dict.fromkeys([*options.dbc, *options.dbc_by_bus.values()])}
        found = [] if files else [_load(stream) for stream in recording.databases]
        self.is_given = bool(files or found)
        self._general = _merged([*(files[path] for path in options.dbc), *found])
        self._by_bus = {bus: files[path] for bus, path in options.dbc_by_bus.items()}
        everything = (decoder for messages in (self._general, *self._by_bus.values()) for decoder in messages.values())
        self.decoders = list(dict.fromkeys(everything))
        self._general_groups = j1939.Groups(self._general.values())
        self._groups_by_bus = {bus: j1939.Groups(messages.values()) for bus, messages in self._by_bus.items()}

    def find(self, bus: str, frame_id: int, is_extended: bool) -> Decoder | None:
        exact = self._by_bus.get(bus, self._general).get((frame_id, is_extended))
        return exact or (self._groups_by_bus.get(bus, self._general_groups).find(frame_id) if is_extended else None)

    def _read(self, path: Path) -> _Messages:
        with open_path(self._run.local_path(path)) as stream:
            return _load(stream)


def _load(stream: Stream) -> _Messages:
    import_deferring("cantools", "cantools.tester")  # which would import python-can, asammdf and pandas
    from cantools import Error
    from cantools.database import Database, load_string

    data = stream.peek(DBC_BYTES + 1)  # not consumed, because other recordings may need it too
    if len(data) > DBC_BYTES:
        raise LimitExceeded(f"{stream.name} is larger than {DBC_BYTES // limits.MIB} MiB.")
    text = as_utf8(Stream.of_bytes(stream.name, data), None).read().decode(errors="backslashreplace")
    try:
        # Not strict, because real files overlap signals, and each can still be decoded.
        database = load_string(text, "dbc", strict=False, sort_signals=None)
    except Error as error:
        raise MalformedInput(f"{stream.name} is not a valid DBC file: {shown(error, 300)}.") from error
    assert isinstance(database, Database)
    protocol = database.dbc.attributes.get("ProtocolType") if database.dbc else None
    is_j1939 = protocol is not None and protocol.value == "J1939"
    return _merged({(m.frame_id, m.is_extended_frame): Decoder(m, is_j1939)} for m in database.messages)


def _merged(databases: Iterable[_Messages]) -> _Messages:
    merged: _Messages = {}
    for key, decoder in (entry for database in databases for entry in database.items()):
        first = merged.setdefault(key, decoder).message
        if first is not decoder.message and repr(first.signals) != repr(decoder.message.signals):
            raise AmbiguousInput(
                f"The CAN id {key[0]:#x} is defined twice, as {shown(first.name)} and {shown(decoder.message.name)}. "
                "If they are on different buses, give each bus its DBC under dbc_by_bus in the job file."
            )
    return merged
