"""Files as people and their programs save them give the clean file's jobs, or a message that names the cause."""

import pytest

from pilotq.client.submit.sources.choice import Source
from pilotq.config.errors import BadInput
from pilotq.config.jobs.fields import check_fields
from pilotq.config.settings import load_settings
from support.scripts import jobs_of

TABLE = "sample,file\n007,größe 1.fa\n1e3,b.fa\n"
COMMANDS = [["align", "007", "größe 1.fa"], ["align", "1e3", "b.fa"]]
SAVED = {
    "clean": lambda text: text,
    "bom": lambda text: "\ufeff" + text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "no last newline": str.rstrip,
    "blank lines": lambda text: "\n" + text.replace("\n", "\n \n"),
}
TABLES = {
    "semicolons": TABLE.replace(",", ";"),
    "tabs": TABLE.replace(",", "\t"),
    "spaces after commas": TABLE.replace(",", ", "),
    "excel's separator line": "sep=;\n" + TABLE.replace(",", ";"),
    "capitals": TABLE.replace("sample,file", "SAMPLE, File "),
    "title": "Samples, second run, by file\n,\n" + TABLE,
    "empty rows and columns": TABLE.replace("\n", ",,\n,,,\n"),
    "all quoted": '"sample","file"\n"007","größe 1.fa"\n"1e3","b.fa"\n',
    "other columns": 'note,file,sample\n"two\nlines; one, comma",größe 1.fa,007\n,b.fa,1e3\n',
    "row names": ",sample,file\n0,007,größe 1.fa\n1,1e3,b.fa\n",
}


@pytest.fixture
def read(tmp_path):
    def read(name, content):
        (path := tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        table = Source(each=str(path), command=["align", "{sample}", "{file}"])
        return [job["command"] for job in jobs_of(table if name.endswith("csv") else Source(str(path)))]

    return read


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_every_format_survives_how_it_was_saved(read, save, tmp_path):
    assert read("t.csv", save(TABLE)) == COMMANDS
    assert read("jobs.txt", save("# a note\necho größe\nls | wc\n")) == ["echo größe", "ls | wc"]
    assert read("JOBS.JSONL", save('{"command": ["echo", "größe"]}\n{"command": "ls"}\n')) == [["echo", "größe"], "ls"]
    (tmp_path / "p.toml").write_bytes(save('[sites.a]\nlrm = "Slurm"\nmax_block_time = "4H"\n').encode())
    site = load_settings(tmp_path / "p.toml").sites["a"]
    assert (site.lrm, site.max_block_time) == ("slurm", 14400)


@pytest.mark.parametrize("text", TABLES.values(), ids=TABLES)
def test_a_table_is_read_as_spreadsheets_save_it(read, text):
    assert read("t.csv", text) == COMMANDS


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("t.csv", TABLE.encode("utf-16"), "line 1: this is not UTF-8"),
        ("t.csv", TABLE.encode("cp1252"), "line 2: this is not UTF-8"),
        ("t.csv", TABLE + "1,5,c.fa\n", "line 4: it has 3 cells"),
        ("t.csv", TABLE + "alone\n", "line 4: it has 1 cell"),
        ("t.csv", TABLE + '3,"open\n4,d.fa\n', "line 4: .*close each quote"),
        ("t.csv", "sample,file,File\n1,a,b\n", "two columns are named 'file'"),
        ("t.csv", "sample,path\n1,a\n", "unknown placeholder {file}; known: {sample}, {path}"),
        ("t.csv", "", "no header row"),
        ("t.csv", "sample,file\n,\n", "t.csv holds no jobs"),
        ("jobs.txt", "\n# nothing\n", "jobs.txt holds no jobs"),
        ("jobs.txt", "echo a \\\n b\n", "line 1: it ends in a backslash"),
        ("jobs.jsonl", '{\n "command": "ls"\n}\n', "line 1: .*one whole object on each line"),
        ("jobs.jsonl", '[{"command": "ls"}]\n', "line 1: each line must be one object"),
        ("jobs.jsonl", '{"Command": "ls"}\n', "line 1: .*command"),
        ("jobs.xlsx", b"PK\3\4", "save the sheet as CSV"),
    ],
)
def test_what_is_ambiguous_is_refused_with_its_cause(read, name, content, said):
    with pytest.raises(BadInput, match=said):
        read(name, content)


def test_whole_numbers_may_be_written_as_data_frames_write_them():
    assert check_fields({"cores": 2.0, "gpus": "1.0"}) == {"cores": 2, "gpus": 1}
    with pytest.raises(BadInput, match="whole number"):
        check_fields({"cores": 2.5})


def test_a_placeholder_that_the_shell_has_split_is_refused(tmp_path):
    (table := tmp_path / "t.csv").write_text("Sample ID\n7\n")
    assert next(Source(each=str(table), command=["echo", "{Sample ID}"]).new_jobs({})).spec["command"] == ["echo", "7"]
    with pytest.raises(BadInput, match="write it in quotes"):
        Source(each=str(table), command=["echo", "{Sample", "ID}"]).new_jobs({})
