"""Large environments are stored once, come back whole, and go with their last batch."""

import pytest

from pilotq.config.jobs.placement import ShapeClassifier
from pilotq.ledger import environments
from pilotq.ledger.submitting.admission import admit
from pilotq.ledger.submitting.spool import NewJob, Spool
from support.ledger.play import SITES, Play


@pytest.mark.parametrize(("count", "size"), [(2000, 100), (200, 1000), (2, 100_000)])
def test_environments_that_differ_in_one_variable_share_the_rest(servers, count, size):
    play, common = Play(servers, 0), {f"V{number}\udcff": f"{number}".ljust(size, "x") for number in range(count)}
    contexts = {f"b{number}": {"cwd": "/", "env": common | {"RUN": str(number)}} for number in range(10)}
    for batch, context in contexts.items():
        admit(play.store, batch, Spool(batch, [NewJob({"command": "true"}, "")], ShapeClassifier(SITES)), context)
    assert sum(map(len, play.store.command("HVALS", "pieces"))) < 2 * count * size
    counted = play.store.get("hgetall", "piece_users")
    environments.keep(play.store, [*counted, "of no batch"])
    environments.count_users(play.store, contexts)
    assert play.store.get("hgetall", "piece_users") == counted
    for batch, context in contexts.items():
        assert play.reader.context(batch, play.reader.job(f"{batch}/1").fields["context"]) == context
        play.editor.cancel_batch(batch)
        play.editor.forget(batch)
    assert not play.store.redis.keys(play.store.key("piece*"))
