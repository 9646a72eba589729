"""Sizes past which input is refused with `LIMIT_EXCEEDED`. `docs/limits.md` lists them for users."""

MIB = 1 << 20

RECORD_BYTES = 64 * MIB
COLUMNS = 20_000
NESTING_DEPTH = 100
JOB_FILE_BYTES = 4 * MIB
CURSOR_TIES = 1_000_000

# Compressed input may always grow to the allowance; beyond it, only by the ratio.
EXPANSION_ALLOWANCE_BYTES = 256 * MIB
EXPANSION_RATIO = 500
ARCHIVE_MEMBERS = 100_000
ARCHIVE_DEPTH = 4
