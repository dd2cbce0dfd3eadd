"""The changes that users make to the ledger, other than submitting jobs."""

import math
import secrets
from collections.abc import Mapping

from ..config.errors import BadInput
from ..model.reasons import Reason
from ..model.records import Activity, BatchRecord
from ..model.states import BlockState, Reach, RequestedState
from .reader import ATTACHED
from .store.connection import Store
from .store.fields import as_text

_POLLING_SECONDS = 60
_CHANGES = ("serial", "tag", "edits", "last_end")  # Whatever happens to a batch's jobs changes one of these fields.


class Editor:
    def __init__(self, store: Store) -> None:
        self.store = store

    def cancel_batch(self, batch: str) -> int:
        count: int = self.store.script("client/cancel", {"batch": batch})
        self.finish_deferred_steps(batch, "cancelling")
        return count

    def cancel_jobs(self, ids: list[str], *, unstarted: bool = False) -> int:
        return int(self.store.script("client/cancel", {"ids": ids, "unstarted": unstarted}))

    def signal_jobs(self, ids: list[str], number: int, reach: Reach, step: int | None = None) -> int:
        """Returns how many of the jobs are running. Their agents send the signal within moments."""
        return self._tell_agents(ids, {"signal": number, "reach": reach, "step": step})

    def ask_to_visit(self, job_id: str, token: str) -> bool:
        """Returns whether the job is running. Its agent then opens the other end of the `Relay` with this token."""
        return bool(self._tell_agents([job_id], {"visit": token}))

    def _tell_agents(self, ids: list[str], message: dict[str, object]) -> int:
        request = {"ids": ids, "message": message, "token": secrets.token_hex(8)}
        return int(self.store.script("client/tell_agents", request))

    def pause(self, batch: str) -> None:
        self.store.script("client/steer", {"batch": batch, "pause": True})

    def resume(self, batch: str) -> None:
        self.store.script("client/steer", {"batch": batch, "resume": True})

    def set_max_running(self, batch: str, most: int) -> None:
        """Zero removes the limit."""
        self.set_limits(batch, {"max_running": most or None})

    def set_limits(self, batch: str, limits: Mapping[str, float | None]) -> None:
        """The keys are fields of the batch's record, and None removes that limit."""
        self.store.script("client/steer", {"batch": batch, "fields": as_text(dict(limits))})

    def forget(self, batch: str, unchanged_since: BatchRecord | None = None) -> None:
        """Removes a batch from the ledger. Raises `BadInput` if the batch is still in use, or has changed."""
        self.finish_deferred_steps()
        expected = {name: unchanged_since.fields.get(name, False) for name in _CHANGES} if unchanged_since else {}
        answer = self.store.script("client/forget", {"batch": batch, "expected": expected})
        if answer.get("changed") or answer.get("stopping"):
            raise BadInput(f"the batch {batch} has changed meanwhile; run the command again")
        if other := answer.get("needed_by"):
            raise BadInput(f"jobs that run after {batch} are being submitted to {other}; try again when that is over")
        if answer.get("unfinished"):
            raise BadInput(f"the batch {batch} is not finished; wait for it, or `pilotq cancel {batch}`")
        self.finish_deferred_steps(batch, "forgetting")

    def run_deferred_step(self) -> bool:
        return bool(self.store.script("client/run_deferred_step", {}))

    def finish_deferred_steps(self, batch: str | None = None, flag: str = "") -> None:
        """Runs deferred steps until none is left or, if a batch is given, until its `flag` is cleared."""
        while (batch is None or self.store.get("hexists", f"batch:{batch}", flag)) and self.run_deferred_step():
            pass

    def release_block(self, block_id: str, reason: Reason) -> bool:
        """Marks a running, idle block as ending. Returns False for any other block."""
        change = {"state": BlockState.ENDING, "fields": as_text({"reason": reason, "withdrawn": self.store.now()})}
        guards = {"expect": {BlockState.RUNNING: True}, "if_idle": True}
        return bool(self.store.script("scheduler/block", {"id": block_id} | change | guards))

    def drain_block(self, block_id: str, reason: Reason) -> None:
        """Keeps a running block from taking more jobs."""
        change = {"state": BlockState.DRAINING, "fields": as_text({"reason": reason})}
        self.store.script("scheduler/block", {"id": block_id, "expect": {BlockState.RUNNING: True}} | change)

    def retry_site(self, name: str) -> None:
        """Clears the site's errors, so that the scheduler tries it again at once."""
        errors = (field for activity in Activity for field in (activity, activity.permanent_field))
        fields = dict.fromkeys(("health", "failed_with", "limits", *errors)) | {"retried": secrets.token_hex(4)}
        self.store.script("scheduler/site", {"site": name, "fields": as_text(fields)})

    def reset_site(self, name: str) -> None:
        """Clears the site's errors, and its list of nodes that were set aside."""
        self.retry_site(name)
        self.store.get("delete", f"aside:{name}")

    def note_client(self, seconds: float) -> None:
        """Keeps a scheduler that was started on demand from stopping."""
        self.store.command("SET", "client", 1, "EX", max(math.ceil(seconds), 1))

    def note_polling(self) -> None:
        """Makes a tool that polls for its jobs count as attached, until well after its next poll should come."""
        self.store.command("SET", ATTACHED, 1, "EX", _POLLING_SECONDS)

    def request_state(self, requested_state: RequestedState | None) -> None:
        """Records whether the user asked the scheduler to stay "up", to go "down", or neither."""
        self.store.command("SET", "wish", requested_state or "")
        self.store.command("PUBLISH", "blocks", "")
