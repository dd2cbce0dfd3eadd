"""Reading Redis's log, whole and damaged."""

from random import Random

import pytest

from pilotq.servers.programs import append_log
from support.basics import examples


def encoded(commands):
    return b"".join(
        b"*%d\r\n" % len(words) + b"".join(b"$%d\r\n%s\r\n" % (len(word), word) for word in words) for words in commands
    )


@pytest.mark.parametrize("seed", range(examples(50)))
def test_all_transactions_outside_the_damage_are_found_and_none_is_invented(seed):
    rng = Random(seed)
    whole = [[[b"MULTI"], [b"HSET", b"%d" % n, rng.randbytes(rng.randrange(60))], [b"EXEC"]] for n in range(30)]
    data = encoded(command for commands in whole for command in commands)
    spans = [one[:2] for one in append_log.transactions(data)]
    start = rng.randrange(len(data) - 400)
    end = start + rng.randrange(100, 300)
    damaged = data[:start] + bytes(end - start) + data[end:]
    untouched = [commands for commands, span in zip(whole, spans, strict=True) if span[1] <= start or span[0] >= end]
    assert [one.commands for one in append_log.transactions(damaged)] == untouched
    last = max((span[1] for span in spans if span[1] <= start), default=0)
    assert not append_log.is_cut_short(damaged, last)


@pytest.mark.parametrize("zeros", [0, 1, 70_000])
@pytest.mark.parametrize("kept", [b"", b"*1\r\n$4\r\nEXEC\r\n", bytes(70_000) + b"x"], ids=["empty", "short", "long"])
def test_only_the_zeros_at_the_end_are_dropped(tmp_path, kept, zeros):
    (folder := append_log.folder(tmp_path)).mkdir(parents=True)
    (folder / append_log.MANIFEST).write_text("file log seq 1 type i\n")
    (folder / "log").write_bytes(kept + bytes(zeros))
    copy = append_log.drop_zeros_at_the_end(tmp_path)
    assert (folder / "log").read_bytes() == kept
    assert (copy / "log").read_bytes() == kept + bytes(zeros) if zeros else copy is None
