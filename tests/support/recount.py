"""The ledger's counters and indexes, worked out again from its jobs. It reads Redis directly, with no pilotq code."""

import re
from collections import Counter, defaultdict

FINAL = ("done", "failed", "cancelled", "skipped")
STATES = ("waiting", "ready", "queued", "running", *FINAL)
_READERS = {
    "hash": lambda pipe, key: pipe.hgetall(key),
    "set": lambda pipe, key: pipe.smembers(key),
    "list": lambda pipe, key: pipe.lrange(key, 0, -1),
    "zset": lambda pipe, key: pipe.zrange(key, 0, -1),
    "stream": lambda pipe, key: pipe.xrange(key),
    "string": lambda pipe, key: pipe.get(key),
    "none": lambda pipe, key: pipe.get(key),
}

RUN_TIMES = {"runs", "run_ms", "longest_ms", "first_start", "last_start", "starts_ms", "square_ms", "cut_ms"}


class Dump(dict):
    """Every key of a namespace, without the prefix. The ledger must hold still meanwhile."""

    @classmethod
    def of(cls, store):
        redis, namespace = store.redis, store.namespace
        keys, pipe = list(set(redis.scan_iter(f"{namespace}:*", 5000))), redis.pipeline(transaction=False)
        for key in keys:
            pipe.type(key)
        for key, kind in zip(keys, pipe.execute(), strict=True):
            _READERS[kind](pipe, key)
        return cls(zip((key.partition(":")[2] for key in keys), pipe.execute(), strict=True))

    def each(self, kind):
        return {key.partition(":")[2]: value for key, value in self.items() if key.startswith(f"{kind}:")}

    def ends(self):
        """How often each life of each job was announced as ended."""
        entries = (fields["jobs"] for stream in self.each("ended").values() for _, fields in stream)
        lines = (line.split(" ", 2) for entry in entries for line in entry.split("\n"))
        return Counter((job, int(life)) for life, _, job in lines)


def discrepancies(dump):
    """In words; none if all agrees. No chore may be left."""
    stored, recounted = _stored(dump), _recounted(dump)
    differing = sorted(key for key in stored.keys() | recounted.keys() if stored[key] != recounted[key])
    found = [f"{' '.join(key)} is {stored[key]}, and a recount gives {recounted[key]}" for key in differing]
    for site, _, queue in (name.partition("|") for name in dump.each("lane")):
        if queue not in dump.get(f"lanes:{site}", ()):
            found.append(f"the queue {queue} at {site} has jobs, and is not among those that agents look at")
    listed = {group: set(ids) for group, ids in dump.each("ready").items()}
    ends = dump.ends()
    for job_id, job in dump.each("job").items():
        if job["state"] == "ready" and job_id not in listed.get(_group(job_id, job), ()):
            found.append(f"{job_id} is ready, and in no list that it could be dealt from")
        if job["state"] == "running" and "holder" not in job:
            found.append(f"{job_id} is running, and nobody answers for it")
        lives = int(job.get("life", 0))
        for life in range(lives + 1):
            if ends[job_id, life] != (life < lives or job["state"] in FINAL):
                found.append(f"{job_id} is {job['state']}, and has ended {ends[job_id, life]} times")
    return found


def _group(job_id, job):
    return f"{job_id.partition('/')[0]}|{job['shape']}" + "|".join(["", *job.get("stage", "").split("@")[1:]])


def _stored(dump):
    stored = Counter({("count", state): int(count) for state, count in dump.get("counts", {}).items()})
    tallies = {
        "batch": (*STATES, "total", "requeues", "stopping", "held", "awaits", "uncounted"),
        "block": ("busy_cores", "agents"),
        "site": ("agents", "cores"),
    }
    for kind, fields in tallies.items():
        for name, record in dump.each(kind).items():
            stored.update({(kind, name, field): int(record.get(field, 0)) for field in fields})
    for name, record in dump.each("group").items():
        stored.update(
            {("group", name, field): int(record[field]) for field in record if field.split()[-1] not in RUN_TIMES}
        )
    for kind in ("lane", "held", "stopping", "failed", "members", "crew"):
        stored.update((kind, name, member) for name, members in dump.each(kind).items() for member in members if member)
    stored.update({("log users", agent): int(users) for agent, users in dump.get("log_users", {}).items()})
    stored.update((kind, member) for kind in ("groups", "leases") for member in dump.get(kind, ()))
    return stored


def _recounted(dump):
    counted, busy = Counter(), defaultdict(int)
    for job_id, job in dump.each("job").items():
        (batch, _, name), state, group = job_id.partition("/"), job["state"], _group(job_id, job)
        counted.update([("count", state), ("batch", batch, state), ("batch", batch, "total"), ("members", batch, name)])
        counted["batch", batch, "requeues"] += int(job.get("requeues", 0))
        if state not in FINAL:
            place = f"{state}:{job['site']}" if state in ("queued", "running") else state
            place = "uncounted" if "uncounted" in job else place
            counted.update([("group", group, place), ("group", group, "unfinished")])
            counted["groups", group] = 1
            counted["group", group, f"{job.get('stage')} {place}"] += "stage" in job
        if "holder" in job:
            counted["held", job["holder"], job_id] = 1
        elif state == "queued":
            counted["lane", f"{job['site']}|{job.get('queue', job['shape'])}", job_id] = 1
        if "stopping" in job:
            counted.update([("stopping", job["stopping"], job_id), ("batch", batch, "stopping")])
        counted.update(("batch", batch, hold) for hold in ("held", "awaits", "uncounted") if hold in job)
        if state == "failed":
            counted["failed", batch, job_id] = 1
        if state == "running":
            shape = dict(re.findall(r"(\w+)=(\S+)", job["shape"]))
            whole_nodes = "alone" in shape or "nodes" in shape
            busy[job["block"]] += int(job.get("taken_cores", shape["cores"]) if whole_nodes else shape["cores"])
    counted.update(("log users", agent) for agents in dump.each("logs").values() for agent in agents)
    counted.update({("block", block, "busy_cores"): cores for block, cores in busy.items()})
    for name, agent in dump.each("agent").items():
        if agent["state"] not in ("lost", "left"):
            counted.update([("leases", name), ("crew", agent["block"], name), ("block", agent["block"], "agents")])
        if "offering" in agent:
            counted.update(
                {("site", agent["site"], "agents"): 1, ("site", agent["site"], "cores"): int(agent["cores"])}
            )
    return counted
