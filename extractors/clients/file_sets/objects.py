"""Objects in a store: finding them, downloading them ahead of the reader, and archiving them."""

import itertools
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from glob import has_magic

from extractors.clients.file_sets.files import File, free_names
from extractors.clients.file_sets.patterns import EVERYTHING, OwnFiles, Pattern, split_glob
from extractors.errors import AccessDenied, InvalidConfig
from extractors.formats.options import FormatOptions
from extractors.formats.stream import CHUNK_BYTES, Stream
from extractors.parallel import ordered_map, worker_count
from extractors.runtime.run import Run
from extractors.runtime.stores.address import Address
from extractors.runtime.stores.credentials import StoreCredentials
from extractors.runtime.stores.location import as_folder, open_store
from extractors.runtime.stores.store import CONNECTIONS, Object

_BLOCK_BYTES = CHUNK_BYTES
_FILES_THAT_SHOW_THE_SIZE = 1000
_MOST_IN_A_TURN = 8

_Span = tuple[File, int, int]


class Bucket:
    def __init__(
        self, address: Address, credentials: StoreCredentials, options: FormatOptions, archive_dir: str | None, run: Run
    ) -> None:
        self.options, self._path, self._run = options, address.key, run
        self._store, self._base = open_store(address, credentials, run), address.url_of("")
        self._archive = as_folder((archive_dir or "").lstrip("/"))
        if archive_dir and self._path.startswith(self._archive):
            raise InvalidConfig(f"{address} lies in ARCHIVE_DIR, whose objects are never read.")

    def find(self, own: OwnFiles, is_prefix: bool = False) -> list[File]:
        """The object of that name, else those in that folder, else those that match it as a glob or a prefix."""
        path = self._path
        if not is_prefix and path and not path.endswith("/"):
            with suppress(AccessDenied):  # S3 says so of a missing object, too
                if item := self._store.stat(path):
                    return [self._file(item, path.rfind("/") + 1, is_named=True)]
            if found := self._listed(own, f"{path}/", f"{path}/", None, is_guess=True):
                return found
            if has_magic(path):
                folder, rest = split_glob(path)
                start = next(index for index, letter in enumerate(path) if letter in "*?[")
                return self._listed(own, folder, path[:start], Pattern(rest))
        return self._listed(own, path[: path.rfind("/") + 1], path, None)

    def contents(self, files: Iterable[File]) -> Generator[tuple[File, bytes | Stream]]:
        """Blocks of one object, and of the next ones, download at the same time."""
        files = iter(files)
        first = list(itertools.islice(files, _FILES_THAT_SHOW_THE_SIZE))
        are_small = sum(file.size for file in first) < len(first) * _BLOCK_BYTES // 4
        # Each holds blocks in memory, so large objects get only as many as it takes to keep the parsers busy.
        connections = CONNECTIONS if are_small else min(2 + worker_count(), CONNECTIONS)
        files, ahead = itertools.tee(itertools.chain(first, files))
        spans = (
            (file, at, min(at + _BLOCK_BYTES, file.size)) for file in ahead for at in range(0, file.size, _BLOCK_BYTES)
        )
        turns = _turns(spans, min(len(first) // (4 * connections) + 1, _MOST_IN_A_TURN))
        with closing(ordered_map(self._blocks, turns, connections)) as downloads:
            blocks = itertools.chain.from_iterable(downloads)
            for file in files:
                own = itertools.islice(blocks, len(range(0, file.size, _BLOCK_BYTES)))
                yield file, b"".join(own) if file.size <= _BLOCK_BYTES else Stream.of_blocks(file.name, own)
                for _ in own:
                    pass

    def archive(self, files: Sequence[File]) -> None:
        """Moves those of `files` that are its own, if there is a folder for that."""
        own = [file for file in files if file.origin is self] if self._archive else []
        for file, was_moved in zip(own, ordered_map(self._move, own, CONNECTIONS), strict=True):
            if was_moved:
                self._run.counts["objects archived"] += 1
            else:
                self._run.note(f"{file.key} changed after it was read, so it stays where it is for the next run.")

    def _listed(
        self, own: OwnFiles, folder: str, prefix: str, pattern: Pattern | None, is_guess: bool = False
    ) -> list[File]:
        searched = self._base + folder
        found = list(self._matching(folder, prefix, pattern))
        if found or not is_guess:
            own.require_apart(searched, pattern or Pattern(EVERYTHING))
        return sorted((file for file in found if not own.holds(file.key, searched)), key=lambda file: file.name)

    def _matching(self, folder: str, prefix: str, pattern: Pattern | None) -> Iterator[File]:
        for item in self._store.list(prefix, "/" if pattern and pattern.is_flat else ""):
            is_archived = self._archive and item.key.startswith(self._archive)
            is_hidden = "/." in f"/{item.key}"[len(prefix) :]  # as on a disk, unless the job spells the dot
            fits = pattern.matches(item.key[len(folder) :]) if pattern else not is_hidden
            if fits and not is_archived and not item.key.endswith("/"):
                yield self._file(item, len(folder), is_named=item.key == self._path)

    def _file(self, item: Object, name_start: int, is_named: bool) -> File:
        return File(self._base + item.key, item.key[name_start:], item.size, item.version, self, is_named)

    def _object(self, file: File) -> Object:
        return Object(file.key[len(self._base) :], file.size, file.version)

    def _blocks(self, spans: Iterable[_Span]) -> list[bytes]:
        return [self._store.read(self._object(file), start, end) for file, start, end in spans]

    def _move(self, file: File) -> bool:
        return self._store.move(self._object(file), free_names(self._archive + file.name))


def _turns(spans: Iterable[_Span], most: int) -> Iterator[list[_Span]]:
    """Several small ones for a connection at once, so that it stays busy while the reader waits for the parsers."""
    turn, size = list[_Span](), 0
    for span in spans:
        turn.append(span)
        if (size := size + span[2] - span[1]) >= _BLOCK_BYTES // 4 or len(turn) >= most:
            yield turn
            turn, size = [], 0
    if turn:
        yield turn
