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
DBC = 'VERSION ""\nBS_:\nBU_: E\nBO_ 256 Engine: 1 E\n SG_ Speed : 0|8@1+ (2,0) [0|510] "rpm" E\n'
CAN_LOG = "(1715673600.000000) can0 100#15\n"


def speeds(result):
    """What `DBC` makes of `CAN_LOG`."""
    found = (values for name, values in result.columns.items() if name.endswith("Speed"))
    return [value for values in found for value in values if value is not None]
