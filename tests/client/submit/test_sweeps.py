"""Lists, parameters and workbooks."""

import datetime

import openpyxl
import pytest

from pilotq.client.submit.sources.choice import Source
from pilotq.client.submit.sources.tables.workbook import cell_text
from pilotq.config.errors import BadInput
from support.scripts import jobs_of


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def words(command, **source):
    return [" ".join(job["command"][1:]) for job in jobs_of(Source(command=["echo", *command.split()], **source))]


def test_a_list_loses_no_line(tmp_path):
    (tmp_path / "l").write_bytes('\ufeffd/a.fastq.gz\r\n\r\n#b, "c"\r\n.rc.bak'.encode())
    assert words("{index} {line} {base}", lines="l") == ["1 d/a.fastq.gz a", '2 #b, "c" #b, "c"', "3 .rc.bak .rc"]


def test_params_multiply_each_other_and_the_rows(tmp_path):
    assert words("{lr}/{seed}", params=["lr=0.1,1e-3", "seed=09-10"]) == ["0.1/09", "0.1/10", "1e-3/09", "1e-3/10"]
    assert words("{a}", params=[r"a=1\-3,x\,y,-1,2024-01"]) == ["1-3", "x,y", "-1", "2024-01"]
    (tmp_path / "a.tar.gz").touch()
    jobs = jobs_of(Source(command=["echo", "{base}{stem}{n}"], files="*.gz", params=["n=1-2"]))
    assert (jobs[1]["command"][1], jobs[1]["params"]) == ("aa.tar2", [["path", "a.tar.gz"], ["n", "2"]])


@pytest.mark.parametrize(
    ("params", "said"),
    [
        (["a"], "NAME=VALUE"),
        (["a=1,"], "empty"),
        (["a=1", "A=2"], "twice"),
        (["index=1"], "already"),
        (["a=1-9999", "b=1-9999"], "at most"),
    ],
)
def test_bad_params(params, said):
    with pytest.raises(BadInput, match=said):
        words("{a}", params=params)


def test_a_cell_may_be_as_long_as_a_line(tmp_path):
    (tmp_path / "t.csv").write_text(f"id,sequence\n1,{'A' * (3 << 20)}\n")
    (job,) = jobs_of(Source(command=["echo", "{id}"], each="t.csv"))
    assert job["command"] == ["echo", "1"] and len(str(job)) < 2000


def test_a_workbook_gives_its_stored_values():
    book = openpyxl.Workbook()
    sheet = book.active
    for row in (
        ["Samples"],
        [],
        ["Id", "Day", "Group", "Sum"],
        [7, datetime.date(2024, 3, 1), "x", "=1+1"],
        [8.0, "soon"],
    ):
        sheet.append(row)
    sheet["A4"].number_format = "000"
    sheet.merge_cells("C4:C5")
    book.create_sheet("more")["A1"] = 1
    book.save("t.xlsx")
    notes = []
    assert words("{id} {day} {group}", each="t.xlsx", notify=notes.append) == ["007 2024-03-01 x", "8 soon x"]
    assert len(notes) == 1 and "only the first sheet" in notes[0]
    with pytest.raises(BadInput, match="D4 holds a formula that was never calculated"):
        words("{id} {sum}", each="t.xlsx")


@pytest.mark.parametrize("cover", [["Read me", "The samples are on the next sheet"], ["id"]])
def test_the_sheets_are_named_if_the_first_has_no_table(cover):
    book = openpyxl.Workbook()
    for line in cover:
        book.active.append([line])
    book.create_sheet("samples").append(["id"])
    book["samples"].append([1])
    book.save("t.xlsx")
    with pytest.raises(BadInput, match=r"to use another \('samples'\)"):
        words("{id}", each="t.xlsx")


def test_a_list_drops_the_spaces_at_the_ends_of_its_lines(tmp_path):
    (tmp_path / "l").write_bytes(b" a \r\nb\t\n")
    assert words("[{line}]", lines="l") == ["[ a]", "[b]"]


@pytest.mark.parametrize("source", [{"array": "1-9000000"}, {"lines": "l"}, {"each": "l"}, {"files": "*"}])
def test_too_large_a_product_is_refused_before_a_job_is_made(tmp_path, source):
    for name in "lmn":
        (tmp_path / name).write_text("line\n1\n2\n3\n")
    command = ["echo", "{index}", "{b}", "{line}" * ("l" in source.values())]
    with pytest.raises(BadInput, match="at most 10,000,000"):
        Source(command=command, params=["b=1-2000", "c=1-2000"], **source).new_jobs({})


def test_a_damaged_workbook(tmp_path):
    (tmp_path / "t.xlsx").write_text("id\n1\n")
    with pytest.raises(BadInput, match=r"no \.xlsx workbook"):
        words("{id}", each="t.xlsx")


@pytest.mark.parametrize(
    ("value", "number_format", "text"),
    [
        (0.0004, "0.00", "0.0004"),
        (0.1 + 0.2, "General", "0.30000000000000004"),
        (1e-7, "General", "0.0000001"),
        (1e22, "General", "10000000000000000000000"),
        (123456789012, "General", "123456789012"),
        (2.5, "0", "2.5"),
        (8.0, "0.00", "8"),
        (-1234.5, "#,##0.00", "-1234.5"),
        (-5, "000_);[Red](000)", "-005"),
        (0.1234, "00.0%", "0.1234"),
        (99999, "0.00E+00", "99999"),
        (7.25, '"S0"000', "007.25"),
        (1.5, "# ?/?", "1.5"),
        (1500, "0.0,", "1500"),
        (True, "General", "TRUE"),
        (datetime.datetime(2024, 3, 1, 14, 5, 9), "d-mmm", "2024-03-01 14:05:09"),
        (datetime.datetime(2024, 3, 1), "d-mmm", "2024-03-01"),
        (datetime.datetime(2024, 3, 1), "dd/mm/yy h:mm", "2024-03-01 00:00:00"),
        (datetime.time(1, 2, 3), "h:mm", "01:02:03"),
        (datetime.timedelta(hours=30, seconds=7), "[h]:mm", "30:00:07"),
    ],
)
def test_a_format_drops_no_digit(value, number_format, text):
    assert cell_text(value, number_format) == text
