"""Small data files for the sources that read many."""

from tests.support.files import SECOND, T0


def readings(*seconds, column="psi"):
    """A CSV file whose value in each row is that row's second."""
    return f"time,{column}\n" + "".join(f"{T0 // SECOND + second},{second}\n" for second in seconds)


def write_all(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def names_in(folder):
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())


THREE_FILES = {"runs/a.csv": readings(0), "runs/b.csv": readings(1, 2), "runs/c.csv": readings(3)}
THEIR_ROWS = {"timestamp": [T0 + second * SECOND for second in range(4)], "psi": [0, 1, 2, 3]}
