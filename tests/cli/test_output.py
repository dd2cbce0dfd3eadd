"""What the commands print for people."""

from pilotq.cli.common import show_table, tally
from pilotq.model.printable import plain


def test_control_characters_are_shown_and_never_sent_to_the_terminal():
    assert plain("a\x1b[2Jb\tc\n") == "a\\x1b[2Jb\tc\n"


def test_a_table_is_aligned_and_a_tally_leaves_out_empty_states(capsys):
    show_table(("name", "jobs"), [("a long name", 1200), ("b", None)])
    assert capsys.readouterr().out == "NAME         JOBS\na long name  1,200\nb            -\n"
    assert (tally({"done": 1200, "failed": 0}), tally({})) == ("1,200 done", "no jobs")
