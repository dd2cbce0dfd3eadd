"""The projects that the ledger knows, and their sites."""

import hashlib
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace

from ..config.errors import BadInput
from ..config.projects import Project
from ..config.site import HERE, Site
from ..model.records import BatchRecord
from .store.connection import Store


@dataclass(frozen=True)
class Projects:
    """One reading of the hash `settings`."""

    paths: list[str]  # A project's number is its place here.
    checksums: list[int]
    sites: Mapping[str, Site]  # Each has only its own project's pools.
    digest: str | None
    address: str | None
    serving: int | None  # Jobs that come with no settings go to this project.

    @classmethod
    def read(cls, store: Store) -> "Projects":
        fields = store.get("hgetall", "settings")
        sites = {name: Site.from_json(site) for name, site in json.loads(fields.get("sites", "{}")).items()}
        # Before format 3 there was only one project.
        paths = json.loads(fields["paths"]) if "paths" in fields else [fields.get("path", "")] if sites else []
        serving = int(fields["serving"]) if "serving" in fields else 0 if len(paths) == 1 else None
        checksums = json.loads(fields["checksums"]) if "checksums" in fields else [0] * len(paths)
        return cls(paths, checksums, sites, fields.get("digest"), fields.get("address"), serving)

    def numbered(self, number: int) -> Project:
        own = {name: site for name, site in self.sites.items() if site.project_number == number or name == HERE}
        pools = next((site.pools for name, site in own.items() if name != HERE), {})
        if HERE in own:
            own[HERE] = replace(own[HERE], pools=pools)
        if number >= len(self.paths):
            return Project(number)
        return Project(number, self.paths[number], own, self.checksums[number])

    def of_file(self, path: str, its_checksum: int) -> Project:
        """A project that is not stored yet has the next number, and no sites."""
        if path in self.paths:
            return self.numbered(self.paths.index(path))
        # The same text, gone from its old place, is a project that has moved, or that another machine sees elsewhere.
        for number, (old, checksum) in enumerate(zip(self.paths, self.checksums, strict=True)):
            if path and old and checksum == its_checksum and not os.path.lexists(old):
                return self.numbered(number)
        return Project(len(self.paths), path)

    def of_batch(self, batch: BatchRecord) -> Project:
        return self.numbered(batch.project or 0)

    def with_all_pools(self) -> dict[str, Site]:
        """Returns the sites as the scheduler and the agents use them."""
        pools = {name: amount for site in self.sites.values() for name, amount in site.pools.items()}
        return {name: replace(site, pools=pools) if site.pools != pools else site for name, site in self.sites.items()}

    def put(self, store: Store, project: Project, address: str | None) -> bool:
        """Stores one project's sites. It returns False, and stores nothing, if any have changed since this reading."""
        others = {name: site for name, site in self.sites.items() if site.project_number != project.number}
        own = {name: site.to_json() for name, site in project.sites.items()}
        sites = json.dumps({name: site.to_json() for name, site in others.items()} | own)
        paths, checksums, place = [*self.paths], [*self.checksums], slice(project.number, project.number + 1)
        paths[place], checksums[place] = [project.path], [project.checksum]
        fields = {"sites": sites, "paths": json.dumps(paths), "checksums": json.dumps(checksums)}
        fields["address"] = address or ""
        fields["digest"] = hashlib.sha256(json.dumps(fields).encode()).hexdigest()[:16]
        each = {name: json.dumps(site) for name, site in own.items()}
        return bool(store.script("client/put_sites", {"before": self.digest, "settings": fields, "sites": each}))


def let_serve(store: Store, project: Project) -> None:
    """Gives the project the jobs that come with no settings, such as published ones."""
    store.command("HSET", "settings", "serving", project.number)
    store.command("PUBLISH", "scheduler", "")


def refuse_other_project(store: Store, batch: str, holder: int | None, project: Project) -> None:
    """`holder` is the number of the batch's project."""
    if holder not in (None, project.number):
        other = Projects.read(store).numbered(holder or 0)
        go_on = f"pass --config {other.path}" if other.path else "run the command where no settings file applies"
        raise BadInput(
            f"the batch {batch} belongs to {other.words}, so nothing was stored. Choose another name, or "
            f"remove that batch with `pilotq forget {batch}`. To add to it, {go_on}"
        )


def shared_batch(store: Store, project: Project, name: str) -> str:
    """Returns the project's form of a batch's name that pilotq chooses, such as `amqp`."""
    holder = store.get("hget", f"batch:{name}", "project")
    return name if holder in (None, str(project.number)) else f"{name}-p{project.number}"
