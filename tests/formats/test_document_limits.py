"""Workbooks, XML and YAML past their limits, under a cap on memory and time."""

import pytest

from extractors import limits
from tests.support.capped import capped_cli
from tests.support.workbooks import SHEET, by_openpyxl, edited, ods, xlsb, xlsx

ROWS = {"S": [["time", "v"], [1715673600, 7]]}


def with_rows(rows):
    return edited(xlsx(ROWS), SHEET, lambda xml: xml.replace(b"</sheetData>", rows + b"</sheetData>"))


def repeated(row, cell):
    def change(xml):
        xml = xml.replace(b"<table:table-row", b'<table:table-row table:number-rows-repeated="%d"' % row)
        return xml.replace(b'office:value="7"', b'office:value="7" table:number-columns-repeated="%d"' % cell)

    return edited(ods(ROWS), "content.xml", change)


def long_shared_string():
    rows = b"".join(b'<row r="%d"><c r="A%d" t="s"><v>1</v></c></row>' % (n, n) for n in range(3, 30_000))
    return edited(with_rows(rows), "xl/sharedStrings.xml", lambda xml: xml.replace(b">v<", b">%b<" % (b"v" * 10**6)))


def laughs(levels, declare, use):
    return "".join(declare.format(level, use.format(level - 1) * 10) for level in range(1, levels))


OVERSIZED = {
    "far-cell.xlsx": lambda: by_openpyxl([], lambda sheet: sheet.cell(1_048_576, 16_384, 1)),
    "stray-cell.xlsx": lambda: with_rows(b'<row r="1048576"><c r="XFD1048576"><v>1</v></c></row>'),
    "bomb.xlsx": lambda: with_rows(b" " * limits.EXPANSION_ALLOWANCE_BYTES),
    "long-row.xlsx": lambda: with_rows(b'<row r="3">' + b"<c/>" * (limits.RECORD_BYTES // 2) + b"</row>"),
    "styles.xlsx": lambda: edited(xlsx(ROWS), "xl/styles.xml", lambda xml: xml + b" " * limits.WORKBOOK_INDEX_BYTES),
    "strings.xlsx": long_shared_string,
    "wide.xlsb": lambda: xlsb({"S": [[None] * limits.COLUMNS + [1]]}),
    "repeats.ods": lambda: repeated(1_000_000, 16_000),
    "laughs.xml": lambda: (
        '<!DOCTYPE l [<!ENTITY e0 "ha">' + laughs(12, '<!ENTITY e{} "{}">', "&e{};") + "]><l>&e11;</l>"
    ),
    "backwards.xml": lambda: (
        "<!DOCTYPE l ["
        + "".join(f'<!ENTITY e{n} "{f"&e{n - 1};" * 10}">' for n in range(11, 0, -1))
        + f'<!ENTITY e0 "{"ha" * 50}">]><l a="&e11;"/>'
    ),
    "quadratic.xml": lambda: f'<!DOCTYPE l [<!ENTITY e "{"x" * 500_000}">]><l><s><v>{"&e;" * 200_000}</v></s></l>',
    "deep.xml": lambda: "<a>" * 1_000_000,
    "deep-record.xml": lambda: "<l><s t='1'/><s t='2'>" + "<a>" * 150 + "</a>" * 150 + "</s></l>",
    "long-record.xml": lambda: "<l><s t='1'/><s t='2'><v>" + "x" * (limits.RECORD_BYTES + 9) + "</v></s></l>",
    "wide.xml": lambda: "<l><s t='1'/><s t='2'>" + "<v>1</v>" * 100_000 + "</s></l>",
    "laughs.yaml": lambda: "a0: &a0 [ha]\n" + laughs(12, "a{0}: &a{0} [{1}]\n", "*a{},"),
    "merges.yaml": lambda: "a0: &a0 {k: v}\n" + laughs(12, "a{0}: &a{0} {{<<: [{1}]}}\n", "*a{},"),
    "deep.yaml": lambda: "[" * 1_000_000,
    "deep-aliases.yaml": lambda: "- &a0 [1]\n" + "".join(f"- &a{n} [*a{n - 1}]\n" for n in range(1, 2000)),
    "large.yaml": lambda: "- {a: 1}\n" * (limits.YAML_BYTES // 9 + 1),
}


@pytest.mark.parametrize("name", OVERSIZED)
def test_a_document_past_a_limit_is_refused_quickly(name, tmp_path):
    content, source = OVERSIZED[name](), tmp_path / name
    source.write_bytes(content.encode() if isinstance(content, str) else content)
    done = capped_cli("run", "file", "--source", source, "-o", tmp_path / "out", "--timestamp-column", "@now")
    source.unlink()
    assert (done.returncode, "\nLIMIT_EXCEEDED: " in f"\n{done.stderr}") == (67, True), done.stderr[-2000:]
