"""The reasons that a plan gives, and their wording."""

from enum import unique

from ...model.reasons import ReasonCode


@unique
class Planned(ReasonCode):
    # These say how many nodes the jobs can use.
    MANUAL = "its agents are started by the user's own batch script"
    MISFIT = "no block is asked for a job of {shape}: {misfit}"
    NO_DEMAND = "no job is ready, so no nodes are wanted"
    DEMAND = "{jobs:count job} ready or running would fill {nodes:count node} of {cores:count core}"
    GUESSED_TIME = "jobs that state no time count as {seconds:duration} until some have ended"
    MIN_WORK = (
        "their work is {work:duration} on one core, and min_work is {min_work:duration} a core: "
        "{nodes:count node} wanted"
    )
    WORTH_STARTING = (
        "their work is about {work:duration} on one core, and with the goal {goal} that is worth starting "
        "{nodes:count node}"
    )
    MAX_JOBS = "max_jobs is {jobs:,}, and so many fill {nodes:count node}"
    HELD_BACK = "jobs that max_running, a budget or a pool holds back ({jobs:,}) ask for no nodes"
    WAITING = "jobs that wait on others ({jobs:,}) ask for no nodes"
    WAITING_AHEAD = (
        "jobs that wait on others ({jobs:,}) ask for nodes {wait:duration} ahead, as blocks take so long to start"
    )
    WAITING_SOON = "{waiting}, but keep blocks as they should be ready within {seconds:duration}"

    # These say what the blocks offer, and which limit keeps the site from asking for more.
    SUPPLY = "its blocks have {running:count node} running and {queued:,} queued"
    TOO_LITTLE_TIME = "too little time is left on {nodes:count node} for the jobs that wait"
    ENOUGH = "that is enough, so no block is asked for"
    SHORT = "jobs could use {nodes:count node} more"
    AT_MAX_NODES = "{short}, but max_nodes is {nodes:,}"
    AND_GRANULARITY = "{limit} and node_granularity is {nodes}"
    AT_MAX_BLOCKS = "{short}, but max_blocks is {blocks}"
    AND_BLOCK_NODES = "{limit} and max_block_nodes is {nodes}"
    AT_MAX_NODE_HOURS = (
        "{short}, but max_node_hours is {hours:g}, and {left:.2f} are left with every block counted at its full length"
    )
    LIMITED = "the batch system allows {limits}"
    BACKING_OFF = "blocks have failed to start, so none is asked for until the next try"
    PROBING = "blocks have failed to start, so one small block tries first"

    # These say why new blocks have their size and length.
    NEW_BLOCK = "{size}; {length}"
    ASKING = "asking for {size}"
    PROBE = "one smallest block, to find out whether blocks start again"
    TRIAL = "the long blocks still wait, so one of {length:duration} tries how long {jobs:count job} may run"
    NODES = "{nodes:count node}"
    MORE_NODES = "{nodes:count node} more"
    ONE_BLOCK = "{nodes} in one block"
    SPREAD = "{nodes} in {blocks} blocks, with spread {spread:g}"
    PARTS = "{cores:count core} in {blocks:count block}, with only part of each node"
    FOR_WIDE_JOBS = "{size}, for jobs of up to {nodes} nodes"
    IN_GRANULES = "{size}, as node_granularity is {nodes}"
    NO_TIME_LIMIT = "no time limit, as the site has no max_block_time"
    NOT_TO_BE_CUT = "jobs may run for longer than is stated or known so far, so they get {length:duration}"
    OVERALLOCATED = "overallocation gives {length:duration} for jobs of {job_time:duration}"
    BACKLOG = "the backlog takes {length:duration} on {nodes:count node}"
    WORK_TO_COME = "jobs that state no time, or are yet to come, may need it for {length:duration}"
    PLUS_RESERVE = "{length}, plus {reserve:duration} of reserve"
    AT_MAX_BLOCK_TIME = "{length}, but max_block_time is {longest:duration}"
    FOR_FEWER_NODES = "a block that may start with fewer nodes asks for up to {times} times as long"
    MUST_END = "max_node_hours is {hours:g}, so the block must have an end"
    HOURS_LEFT = "max_node_hours is {hours:g}, which leaves them {length:duration}"

    # These say why a block is ended.
    OUTDATED = "the site's settings have changed"
    NO_JOB_LEFT = "no job is left for it"
    SURPLUS = "the jobs have had enough nodes without it for {seconds:duration}"
    IDLE_TIMEOUT = "idle for {idle:duration}, and idle_timeout is {timeout:duration}"
    NOT_NEEDED = "idle for {idle:duration}, and no job in sight needs it"
    NEARLY_EMPTY = "its few jobs leave most of it idle, so the next ones get smaller blocks"
    USELESS = "no job that waits fits it, and it counts against {setting} ({limit})"
    JOB = "a job of {nodes:count node}"
    TIMED_JOB = "a job of {nodes:count node} and {time:duration}"
    IN_THE_WAY = "{job} fits no block, and {setting} is {limit}"
    MAKING_ROOM = "{cause}, so other blocks make room"
    TOO_SMALL = "max_blocks is {blocks}, and jobs can use a block of {nodes} nodes in its place"
    TOO_LARGE = "the jobs that are left can use only {needed} of its {nodes} nodes"
    LONGER_THAN_NEEDED = "its jobs turn out to need only {seconds:duration}, and a shorter block should start sooner"
    OVERTAKEN = "still queued {waited:duration} after a block of {nodes:count node} started, so it is split again"
