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

WORKBOOK_BYTES = 8192 * MIB  # unpacked
WORKBOOK_HELD_BYTES = 512 * MIB  # what must be in memory at once: the shared strings, or a whole .xls file
WORKBOOK_INDEX_BYTES = 32 * MIB  # the list of sheets, or of styles
SHEET_CELLS = 1_000_000_000  # from A1 to the last row and column that hold a value
REPEATED_CELLS = 20_000_000  # that an .ods file spells only as a count

XML_ENTITY_BYTES = MIB
YAML_BYTES = 64 * MIB
YAML_ALIAS_BYTES = 64 * MIB
