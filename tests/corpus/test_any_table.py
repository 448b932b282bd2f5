import csv
import datetime
import io
import random
import unicodedata
import zipfile

import pytest
import xlsxwriter

from harken import corpus, files
from harken.errors import DataError, HarkenError
from tests.corpus.test_layouts import RAMP, reasons
from tests.corpus.test_published_layouts import lay_out, listed, write

ROWS = [
    ["clips/é.wav", "Well, yes; or | not", "ann"],
    ["clips/b.wav", '"Go," she said', "bob"],
    ["clips/c.wav", "two\nlines", "ann"],
    ["clips/d.wav", "1984", "bob"],
]
EXPECTED = [(name[:-4], speaker, " ".join(text.split())) for name, text, speaker in ROWS]


@pytest.fixture
def folder(tmp_path):
    return lay_out(tmp_path, [name for name, *_ in ROWS])


@pytest.mark.parametrize("seed", range(60))
def test_a_table_saved_in_any_way_reads_the_same(seed, folder, monkeypatch):
    draw = random.Random(seed)
    header = [
        draw.choice(each)
        for each in (
            ["file", "Audio File", "Datei"],
            ["TEXT", "Sentence", "Satz"],
            ["Speaker ID", "spk"],
        )
    ]
    spell = draw.choice(
        [
            str,
            str.upper,
            lambda name: name.replace("/", "\\"),
            lambda name: unicodedata.normalize("NFD", name),
        ]
    )
    order = draw.sample(range(4), 4)
    table = [[*header, "Nr."], *([spell(name), *rest, at] for at, (name, *rest) in enumerate(ROWS))]
    table = [[row[at] for at in order] + [""] * (seed % 3) for row in table]
    table.insert(draw.randrange(6), draw.choice([[], [""] * 4]))
    table[:0] = draw.choice([[], [["Our recordings"], []], [["Made", "in March", "", ""]]])
    style = {
        "delimiter": draw.choice(",;\t|"),
        "quoting": draw.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]),
    }
    csv.writer(text := io.StringIO(), **style).writerows(table)
    content = text.getvalue().replace("\r\n", draw.choice(["\r\n", "\n", "\r"]))
    encoding = draw.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"])
    if encoding == "cp1252":
        content = unicodedata.normalize("NFC", content)
    (path := folder / draw.choice(["t.csv", "t.TSV", "t.txt"])).write_bytes(
        content.encode(encoding)
    )
    if encoding == "cp1252":
        with pytest.raises(DataError, match=r"line \d: not UTF-8.*--encoding"):
            listed(path)
    monkeypatch.setenv("HARKEN_ENCODING", "cp1252")
    assert [(id.lower(), *rest) for id, *rest in listed(path)] == EXPECTED
    assert reasons(path) == []


def test_a_workbook_with_a_title_numbers_times_and_several_sheets(folder):
    with xlsxwriter.Workbook(folder / "t.xlsx") as book:
        book.add_worksheet("About").write_row(0, 0, ["Made", "by us"])
        sheet = book.add_worksheet("Monday")
        sheet.merge_range(0, 1, 0, 3, "Our recordings")
        for at, row in enumerate([["File", "Transcript", "Speaker"], *ROWS]):
            sheet.write_row(at + 2, 1, [int(each) if each.isdecimal() else each for each in row])
        sheet = book.add_worksheet("Tuesday")
        sheet.write_row(0, 0, ["file", "start", "end", "text"])
        sheet.write_row(1, 0, ["clips/b.wav", 0.5, None, "part"])
        sheet.write_number(1, 2, 2 / 86400, book.add_format({"num_format": "hh:mm:ss"}))
    assert listed(folder) == [*EXPECTED, ("clips/b-0.500", None, "part")]
    assert listed(folder, "duration")[-1] == (1.5,)


def test_a_table_typed_by_hand(folder):
    lines = (
        "# ours",
        "file, text",
        "b.wav, one, two",
        'c.wav, "open',
        'd.wav, shut"',
        "é, no ending",
        "x.wav, gone",
        ", whose",
    )
    path = write(folder / "t.csv", *lines)
    assert listed(path, "text") == [("one, two",), ('"open',), ('shut"',), ("no ending",)]
    assert [reason for _, reason in reasons(path)] == ["missing audio"] * 2
    assert listed(write(path, "b.wav,one, two", "c.wav,three, four"), "text") == [
        ("one, two",),
        ("three, four",),
    ]
    assert [
        reason for _, reason in reasons(write(path, "file,text,speaker", "b.wav,one, two,ann"))
    ] == ["malformed line"]


@pytest.mark.parametrize("gap", [" ", ": "])
def test_a_name_and_then_its_words(gap, folder):
    lines = "; Our prompts", f'clips/b{gap}"one": two, three', f"c.wav{gap}four"
    assert (
        listed(write(folder / "t.txt", *lines), "text")
        == listed(folder, "text")
        == [('"one": two, three',), ("four",)]
    )


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (['b|"One', "c|two", 'd|three"'], ['"One', "two", 'three"']),
        (["file,utterance,words", "b.wav,one two,2"], ["one two"]),
        (["Transcripts", "Datei;Satz", "b.wav;one"], ["one"]),
        (["Transcripts;March", "Datei;Satz", "b.wav;one"], ["one"]),
        (["Our own transcripts", "b.wav | one two"], ["one two"]),
        (["file,text", "b.wav,#NAME?", "c.wav,#1"], ["#1"]),
        (["file,gender,label", "b.wav,f,1 2 3"], None),
        (["file,gender,digit", "b.wav,f,1"], None),
    ],
)
def test_what_could_be_misread(lines, expected, folder):
    path = write(folder / "t.csv", *lines)
    if expected:
        assert listed(path, "text") == [(each,) for each in expected]
    else:
        with pytest.raises(DataError, match="not clear which column is the text"):
            listed(path)


def test_times_under_other_names_are_read_or_warned_of(folder, harken_cli):
    for header in ("segment_start,segment_end", "from,to"):
        assert listed(
            write(folder / "t.csv", f"file,{header},text", "b.wav,1,3,a"), "duration"
        ) == [(2,)]
    path = write(
        folder / "m.jsonl", '{"audio_filepath": "clips/b.wav", "start": 1, "end": 2.5, "text": "a"}'
    )
    assert listed(path, "start", "duration") == [(1, 1.5)]
    with pytest.raises(DataError, match="no key 'spk'"):
        listed(path, columns={"speaker": "spk"})
    write(folder / "t.csv", "id,file,von,bis,text", "1,b.wav,0,1,a", "2,b.wav,1,2,b")
    assert "one whole file several transcripts" in harken_cli("inspect", folder / "t.csv").err


def test_times_in_each_form_and_tables_that_were_joined(folder):
    header = "file;start;end;text"
    path = write(
        folder / "t.csv", header, "b.wav;0,5;00:01.25;a", header, "c.wav;soon;2;b", "d.wav;2;1;c"
    )
    assert listed(path, "start", "duration") == [(0.5, 0.75)]
    assert [reason for _, reason in reasons(path)] == ["malformed line"] * 2
    write(path, "file,start_ms,duration_ms,text", "b.wav,500,750,a")
    assert listed(path, "start", "duration") == [(0.5, 0.75)]


def test_ambiguous_columns_are_named_and_a_flag_settles_them(folder, harken_cli):
    path = write(folder / "t.csv", "near,far,Deutsch,English", "b.wav,c.wav,ja,yes")
    assert "which column is the audio: near, far" in harken_cli("inspect", path, status=1).err
    command = "prepare", path, folder / "out", "--column", "audio=2"
    assert "which column is the text" in harken_cli(*command, status=1).err
    assert "Choose from: near, far" in harken_cli(*command, "--column", "text=x", status=1).err
    harken_cli(*command, "--column", "text=english")
    assert listed(folder / "out") == [("c", None, "yes")]


def test_the_flag_names_a_code_page_and_utf_8_stays_right(folder, harken_cli, monkeypatch):
    monkeypatch.setenv("HARKEN_ENCODING", "")  # so that the flag does not outlast the test
    for encoding in ("gbk", "utf-8"):
        (folder / "t.csv").write_bytes("b.wav,你好\n".encode(encoding))
        assert "2: 你好" in harken_cli("--encoding", "gbk", "inspect", folder / "t.csv").out
    assert (
        "is no encoding" in harken_cli("--encoding", "x", "inspect", folder / "t.csv", status=1).err
    )


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_one_accent_at_a_files_end_tells_its_encoding(encoding, tmp_path, monkeypatch):
    monkeypatch.setenv("HARKEN_ENCODING", "cp1252")
    for text in ("café", "plain words\n" * 100_000 + "café"):
        (tmp_path / "a.txt").write_bytes(text.encode(encoding))
        assert files.read_text(tmp_path / "a.txt") == text


def test_a_lost_letter_costs_only_its_utterance(folder):
    assert reasons(write(folder / "t.csv", "b.wav,caf\ufffd", "c.wav,tea")) == [
        ("b", "unreadable transcript")
    ]


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        (
            "t.csv",
            'file,start,end,text\nb.wav,0,1,"a ""b"""\nc.wav,1,2,d\n',
            [('a "b"', 0, 1), ("d", 1, 1)],
        ),
        ("t.xlsx", ["b.wav", "a"], [("a", None, len(RAMP) / 8000)]),
        (
            "clips/b.srt",
            "1\n00:00:00,500 --> 00:00:01,250\n<i>a</i>\n\n2\n0:1.5 --> 0:2\nb\n",
            [("a", 0.5, 0.75), ("b", 1.5, 0.5)],
        ),
        (
            "clips/b.TextGrid",
            '"ooTextFile" "TextGrid" 0 3 <exists> 1 "IntervalTier" "a" 0 3 1 0 1.5 "b"',
            [("b", 0, 1.5)],
        ),
    ],
    ids=["csv", "xlsx", "srt", "TextGrid"],
)
def test_random_damage_gives_utterances_or_our_error(name, content, expected, folder):
    path, draw = folder / name, random.Random(0)
    if path.suffix == ".xlsx":
        with xlsxwriter.Workbook(path) as book:
            book.set_properties({"created": datetime.datetime(2020, 1, 1)})  # for fixed bytes
            book.add_worksheet().write_row(0, 0, content)
    else:
        path.write_text(content)
    assert listed(path, "text", "start", "duration") == expected
    intact, usable = path.read_bytes(), []
    for _ in range(150):
        data = bytearray(intact)
        for _ in range(draw.randint(1, 3)):
            start = draw.randrange(len(data))
            # A change of length would ruin nearly every zip file.
            length = 1 if path.suffix == ".xlsx" else draw.randint(0, 2)
            data[start : start + length] = bytes([draw.choice(b'",;\n.-e9:<|\t ')])
        path.write_bytes(data)
        try:
            summary = corpus.inspect(path, jobs=1)
        except HarkenError:
            usable.append(0)
            continue
        assert summary["read"] == summary["utterances"] + len(summary["problems"]) > 0
        usable.append(summary["utterances"])
    refused = usable.count(0)
    assert refused >= 15
    assert 150 - refused >= (8 if path.suffix == ".xlsx" else 25)  # a zip file has checksums


def test_a_workbook_that_unpacks_without_end_is_refused(folder):
    with zipfile.ZipFile(folder / "t.xlsx", "w", zipfile.ZIP_DEFLATED) as book:
        book.writestr("xl/sharedStrings.xml", bytes(2**24))
    with pytest.raises(DataError, match="past the limit"):
        listed(folder / "t.xlsx")
