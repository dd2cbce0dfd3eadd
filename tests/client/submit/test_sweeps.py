"""Lists, parameters and workbooks."""

import datetime

import openpyxl
import pytest

from pilotq.client.submit.sources.choice import Source
from pilotq.client.submit.sources.tables.display import displayed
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


def test_a_workbook_is_read_as_it_is_displayed():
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
    assert len(notes) == 1 and "only its first sheet" in notes[0]
    with pytest.raises(BadInput, match="D4 holds a formula that was never calculated"):
        words("{id} {sum}", each="t.xlsx")


def test_a_damaged_workbook(tmp_path):
    (tmp_path / "t.xlsx").write_text("id\n1\n")
    with pytest.raises(BadInput, match=r"no \.xlsx workbook"):
        words("{id}", each="t.xlsx")


@pytest.mark.parametrize(
    ("value", "number_format", "text"),
    [
        (0.1 + 0.2, "General", "0.3"),
        (1e-7, "General", "0.0000001"),
        (123456789012, "General", "123456789012"),
        (2.5, "0", "3"),
        (-1234.5, "#,##0.00", "-1,234.50"),
        (-5, "0.0_);[Red](0.0)", "(5.0)"),
        (0.1234, "0.0%", "12.3%"),
        (0.5, "#.0#", ".5"),
        (99999, "0.00E+00", "1.00E+05"),
        (7, '"S"000', "S007"),
        (5551234, r"000\-0000", "555-1234"),
        (3, "0.00 [$€-407]", "3.00 €"),
        (True, "General", "TRUE"),
        (datetime.datetime(2024, 3, 1, 14, 5), "dd/mm/yy h:mm AM/PM", "01/03/24 2:05 PM"),
        (datetime.datetime(2024, 3, 1), "d-mmm", "1-Mar"),
        (datetime.timedelta(hours=30, seconds=7), "[h]:mm:ss", "30:00:07"),
    ],
)
def test_number_formats(value, number_format, text):
    assert displayed(value, number_format) == text


@pytest.mark.parametrize("number_format", ["# ?/?", "0.0,", "[>5]0.0;0"])
def test_a_format_that_is_not_known_is_not_guessed(number_format):
    with pytest.raises(ValueError):
        displayed(1.5, number_format)
