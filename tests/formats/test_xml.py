import subprocess
import sys

import pytest

from extractors.errors import AmbiguousInput, InvalidConfig, MalformedInput, NoData
from extractors.formats import stream as streams
from extractors.formats.xml import choice, reader
from extractors.formats.xml.parser import Parser
from tests.support.files import SECOND, T0, extract

A, B = 'time="1715673600"', 'time="1715673601"'
TWO = [T0, T0 + SECOND]


@pytest.fixture(params=[64, 1 << 20], ids=["small chunks", "one chunk"])
def read(request, tmp_path, monkeypatch):
    monkeypatch.setattr(streams, "CHUNK_BYTES", request.param)
    monkeypatch.setattr(reader, "_FIRST_PIECE_BYTES", min(request.param // 4, 1024))
    return lambda content, name="a.xml", **settings: extract(tmp_path, name, content, **settings).columns


def records(count):
    return [f'<s time="{1715673600 + n}"><v>{n}</v></s>\n' for n in range(count)]


def test_attributes_and_children_become_columns_by_local_name(read):
    xml = f"""<log xmlns="urn:a" xmlns:m="urn:m" xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance">
      <m:s {A} m:lot="007"><m:v unit="V"> 1.5 </m:v><at><x>1</x><y>2</y></at><note>a &amp; &#233;</note></m:s>
      <!-- <s time="0"/> --><?page break?>
      <m:s {B} m:lot="12"><m:v xsi:nil="true"/><note><![CDATA[</m:s> <b>]]></note><late>9007199254740993</late></m:s>
    </log>"""
    assert read(xml) == {
        "timestamp": TWO,
        "lot": ["007", "12"],
        "v.unit": ["V", None],
        "v": [1.5, None],
        "at.x": [1, None],
        "at.y": [2, None],
        "note": ["a & é", "</m:s> <b>"],
        "late": [None, 2**53 + 1],
    }


def test_repeated_children_and_a_records_own_text_are_kept(read):
    xml = f'<l><s {A} v="0"><v>1</v><c id="a">2</c><c id="b">3</c></s><s {B} v="4">own</s></l>'
    assert read(xml) == {
        "timestamp": TWO,
        "v": [0, 4],
        "v_2": [1, None],
        "c.id": ["a", None],
        "c": [2, None],
        "c_2.id": ["b", None],
        "c_2": [3, None],
        "s": [None, "own"],
    }


def test_enclosing_elements_give_their_values_to_each_record(read, caplog):
    caplog.set_level("INFO")
    xml = f"""<log version="2">
      <run id="A" date="2024-01-01"><rig>north</rig><s {A}/><s {B}/><verdict>ok</verdict></run>
      <run id="B"><s {B}/></run></log>"""
    assert read(xml, records_path="s") == {
        "timestamp": [*TWO, TWO[1]],
        "run.id": ["A", "A", "B"],
        "run.date": ["2024-01-01", "2024-01-01", None],
        "run.rig": ["north", "north", None],
    }
    assert "2 values outside the records left out" in caplog.text


def test_the_time_may_be_on_an_enclosing_element(read):
    scans = f'<l><scan {A}><c v="1"/><c v="2"/></scan><scan {B}><c v="3"/></scan></l>'
    assert read(scans, records_path="scan/c") == {"timestamp": [T0, *TWO], "v": [1, 2, 3]}
    assert read(scans) == {"timestamp": TWO, "c.v": [1, 3], "c_2.v": [2, None]}
    assert read(f'<scan {A}><c v="1"/><c v="2"/></scan>') == {"timestamp": [T0, T0], "v": [1, 2]}


@pytest.mark.parametrize(
    "xml",
    [
        f'<l><meta><c n="a"/><c n="b"/></meta><s {A} v="1"/><s {B} v="2"/></l>',
        f'<s {A} v="1"/>\n<s {B} v="2"/>\n',
        f'<?xml version="1.0"?><l><s {A} v="1"/></l>\n<?xml version="1.0"?><l><s {B} v="2"/></l>',
        f'\n <?xml version="1.0"?><!DOCTYPE l SYSTEM "absent.dtd"><l><s {A} v="1"/><s {B} v="2"/></l><!-- end -->',
        f'<!DOCTYPE l [<!ENTITY one "1"><!ATTLIST s v CDATA "2">]><l><s {A} v="&one;"/><s {B}/></l>',
        "<l><s><time>1715673600</time><v>1</v></s><s><time>1715673601</time><v>2</v></s></l>",
    ],
    ids=["side list", "no root", "concatenated", "outer dtd", "inner dtd", "children"],
)
@pytest.mark.parametrize("name", ["a.xml", "download"])
def test_the_records_are_found(read, xml, name):
    assert read(xml, name) == {"timestamp": TWO, "v": [1, 2]}


@pytest.mark.parametrize("xml", [f'<l><s {A} v="1"/></l>', f'<s {A} v="1"/>', f"<l><b><s {A}><v>1</v></s></b></l>"])
def test_one_record(read, xml):
    assert read(xml) == {"timestamp": [T0], "v": [1]}


@pytest.mark.parametrize("count", [2, 3000])
def test_kinds_of_record_that_name_their_time_alike_make_one_table(tmp_path, count):
    xml = f'<l>{"".join(records(count))}<e {A} why="hot"/><e {B}/></l>'
    found = extract(tmp_path, "a.xml", xml).columns
    assert {name: values[-3:] for name, values in found.items()} == {
        "timestamp": [T0 + (count - 1) * SECOND, *TWO],
        "v": [count - 1, None, None],
        "why": [None, "hot", None],
        "element": ["s", "e", "e"],
    }
    assert extract(tmp_path, "a.xml", xml, records_path="e").columns == {"timestamp": TWO, "why": ["hot", None]}


def test_a_kind_that_first_shows_far_into_the_file_must_be_named(tmp_path, monkeypatch):
    monkeypatch.setattr(choice, "_SAMPLE_SIZES", (100, 200))
    xml = f"<l>{''.join(records(20))}<e {A}/><e {B}/></l>"
    with pytest.raises(AmbiguousInput, match=r"'l/s', 'l/e'\. Set RECORDS_PATH .* to 's,e'"):
        extract(tmp_path, "a.xml", xml)
    assert extract(tmp_path, "a.xml", xml, records_path="s,e").columns["element"] == ["s"] * 20 + ["e"] * 2


def test_kinds_in_lists_of_their_own_are_not_mixed_unasked(read):
    with pytest.raises(AmbiguousInput, match="'l/seen/s', 'l/forecast/f'"):
        read(f'<l><seen><s {A} v="1"/><s {B} v="2"/></seen><forecast><f {A} v="5"/><f {B} v="6"/></forecast></l>')


def test_kinds_with_other_names_for_their_time_are_ambiguous(read):
    with pytest.raises(AmbiguousInput, match="'l/s', 'l/e'"):
        read(f'<l><s {A}/><s {B}/><e date="2024-05-14"/><e date="2024-05-15"/></l>')


def test_a_value_after_a_damaged_record_still_holds(read):
    xml = f"<l><g><mode>A</mode><s {A}/><s {A}><v>&</v></s><mode>B</mode><s {B}/></g></l>"
    assert read(xml, on_bad_record="reject", records_path="s")["g.mode"] == ["A", "B"]


def test_a_record_in_a_comment_is_not_read_after_damage(read):
    xml = f"<l>{''.join(records(3))}<s {A}><v>&</v></s><!-- <s {A}><v>9</v></s> --><s {B}><v>3</v></s></l>"
    assert read(xml, on_bad_record="reject")["v"] == [0, 1, 2, 3]


def test_a_lone_record_under_another_parent_is_not_dropped(read):
    xml = f"<l><am><s {A}/><s {A}/></am><pm><s {B}/></pm></l>"
    with pytest.raises(AmbiguousInput, match="'l/pm/s'"):
        read(xml)
    assert read(xml, records_path="s") == {"timestamp": [T0, *TWO]}


def test_a_wrong_tag_and_an_empty_document(read):
    with pytest.raises(InvalidConfig, match="Did you mean 'sample'"):
        read(f"<l><sample {A}/></l>", records_path="samples")
    with pytest.raises(NoData):
        read("<?xml version='1.0'?><log>\n</log>")


@pytest.mark.parametrize(
    ("declared", "actual", "text"),
    [
        ("ISO-8859-2", "iso8859-2", "Łódź"),
        ("Shift_JIS", "shift_jis", "温度"),
        ("UTF-16", "utf-16", "°C"),
        ("utf-16", "utf-8", "°C"),
    ],
)
def test_declared_encodings(read, declared, actual, text):
    xml = f'<?xml version="1.0" encoding="{declared}"?><l><s {A} u="{text}"/></l>'
    assert read(xml.encode(actual))["u"] == [text]


def test_bytes_that_do_not_decode_name_the_setting(read):
    xml = f'<?xml version="1.0" encoding="UTF-8"?>\n<l>\n<s {A} u="°"/></l>'.encode("cp1252")
    with pytest.raises(MalformedInput, match=r"line 3 .* ENCODING"):
        read(xml)
    assert read(xml, encoding="cp1252")["u"] == ["°"]


def test_external_entities_are_never_read(read, tmp_path):
    (private := tmp_path / "private.txt").write_text("private")
    (dtd := tmp_path / "outer.dtd").write_text('<!ENTITY e "private">')
    for doctype, record in [
        (f'[<!ENTITY e SYSTEM "{private.as_uri()}">]', f"<s {A}><v>&e;</v></s>"),
        (f'SYSTEM "{dtd.as_uri()}"', f'<s {A} v="&e;"/>'),
        (f'[<!ENTITY % p SYSTEM "{dtd.as_uri()}">%p;]', f"<s {A}><v>&e;</v></s>"),
    ]:
        with pytest.raises(MalformedInput, match="entity"):
            read(f"<!DOCTYPE l {doctype}><l>{record}</l>")


@pytest.mark.parametrize(
    "damaged",
    [
        f"<s {A}><v>a & b</v></s>\n",
        f"<s {A}><v>1</w></s>\n",
        f"<s {A}><v>1.\n",
        "<s time=1><v>1</v></s>\n",
        f"<s {A}><v>\x01</v></s>\n",
        '<s time="soon"><v>1</v></s>\n',
    ],
)
@pytest.mark.parametrize("place", [0, 30, 60])
def test_a_damaged_record_fails_with_its_line_or_is_set_aside(read, damaged, place):
    lines = records(60)
    lines.insert(place, damaged)
    xml = f"<l>\n{''.join(lines)}</l>"
    with pytest.raises(MalformedInput, match=f"a.xml line {place + 2}: "):
        read(xml)
    assert read(xml, on_bad_record="reject")["v"] == list(range(60))


@pytest.mark.parametrize("tail", ["", "<s ti", f"<s {A}><v>12"])
def test_a_cut_file_keeps_its_whole_records_only_on_request(read, tail):
    xml = f"<l>\n{''.join(records(40))}{tail}"
    with pytest.raises(MalformedInput, match="line 42: the file ends inside"):
        read(xml)
    assert read(xml, on_bad_record="reject")["v"] == list(range(40))


def test_damage_outside_the_records_ends_the_run(read):
    with pytest.raises(MalformedInput, match="line 4 is not valid XML: mismatched tag"):
        read(f"<l>\n{''.join(records(2))}</other>", on_bad_record="reject")


def test_a_damaged_declaration_is_malformed(read):
    with pytest.raises(MalformedInput, match="line 1"):
        read(f'<?xml version="<"?><l><s {A}/><s {B}/></l>')
    with pytest.raises(MalformedInput, match="line 1 is not valid XML"):
        read("hello")


def test_a_log_with_bracketed_levels_is_not_xml(tmp_path):
    assert extract(tmp_path, "a.log", "<info> started up\n<warn> hot\n").columns["line"][1] == "<warn> hot"


@pytest.mark.parametrize(
    "change",
    [
        lambda n, line: line,
        lambda n, line: line.replace("</s>", "<w>1</w>" * (n % 3) + "</s>"),
        lambda n, line: line.replace("</s>", "".join(f"<b{bit}/>" for bit in range(15) if n >> bit & 1) + "</s>"),
        lambda n, line: line.replace("</s>", "<w><![CDATA[<a & b>]]>&#233;\r\n.</w></s><!-- <w/> -->"),
        lambda n, line: line.replace("<s ", "<e ").replace("</s>", "</e>") if n % 3 else line,
        lambda n, line: f'</g><g id="{n}"><rig>a</rig>{line}' if n % 4 == 3 else line,
    ],
    ids=["uniform", "optional", "all different", "sections", "two kinds", "small groups"],
)
def test_the_parser_sees_little_of_a_large_file(tmp_path, monkeypatch, change):
    fed, feed = [], Parser.feed
    monkeypatch.setattr(
        Parser, "feed", lambda self, data, final=False: (fed.append(len(data)), feed(self, data, final))
    )
    lines = map(change, range(10_000), records(10_000))
    assert extract(tmp_path, "a.xml", f"<l><g>{''.join(lines)}</g></l>").columns["v"] == list(range(10_000))
    assert sum(fed) < 20_000


def test_reading_other_formats_imports_none_of_these_readers():
    code = "import sys, extractors.formats.files; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert not loaded & {"lxml", "xlrd", "openpyxl", *(f"extractors.formats.{n}" for n in ("workbook", "xml", "yaml"))}


def test_a_value_that_comes_again_between_records_holds_for_those_after_it(read):
    group = "<time>{}</time><mode>{}</mode>" + '<v a="1"/>' * 40
    found = read(f"<log><run>{group.format(1715673600, 'A')}{group.format(1715673601, 'B')}</run></log>")
    assert (found["timestamp"], found["run.mode"]) == ([T0] * 40 + [T0 + SECOND] * 40, ["A"] * 40 + ["B"] * 40)


def test_one_record_of_another_kind_is_not_left_out(read):
    log = "".join(records(40))
    with pytest.raises(AmbiguousInput, match="to 's,error' to read them all"):
        read(f'<log>{log}<error {B} text="boom"/>{log}</log>')
    assert len(read(f'<log><start {A} by="me"/>{log}<end {B}/></log>')["v"]) == 40


def test_nil_is_null_under_any_prefix(read):
    xml = f'<r xmlns:i="http://www.w3.org/2001/XMLSchema-instance"><s {A}><v i:nil="true"/></s><s {B}><v>1</v></s></r>'
    assert read(xml) == {"timestamp": TWO, "v": [None, 1]}
