"""A stage: the jobs of a batch that run the same program at the same place in the graph of dependencies."""

from typing import NamedTuple

MOST_STAGES = 64  # A batch has at most so many.


class Stage(NamedTuple):
    id: str = ""
    program: str = ""
    height: int = 0  # The longest chain of jobs that runs after one of its jobs has so many, rounded up past 16.
    width: int = 0  # At most so many of its waiting jobs become ready together. Zero means that this is not known.
    after: tuple[str, ...] = ()  # These are the ids of the stages that its jobs wait for.
    number: int = 0  # A batch numbers its stages in the order in which it gets them.

    @property
    def batch(self) -> str:
        """Returns its batch's name, if it has been read from the ledger."""
        return self.id.rpartition("|")[0]


class Runs(NamedTuple):
    """What is known of how long a stage's jobs run."""

    mean: float | None = None
    longest: float = 0.0
    age: float = 0.0  # The youngest of the running jobs has run for so long. Until one has ended, it is the oldest.
    ended: int = 0  # If none of its own jobs has ended, the figures are those of others of their kind.
    running: int = 0
    mean_age: float = 0.0  # The running jobs have run for so long, on average.
    deviation: float = 0.0  # This is the standard deviation of the runs that have ended.
    earlier: int = 0  # So many jobs of its kind ended in its own batch, before it last ran out of jobs.
    longest_cut: float = 0.0  # A job had run for so long when its block ended.
    elapsed: float = 0.0  # Its first job started so long ago.
