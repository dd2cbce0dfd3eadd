"""A project is a settings file. This module keeps the sites and pools of several apart in one ledger. It does no I/O.

The first project to use a site's name keeps it. Another's site of that name is `NAME@NUMBER` in the ledger.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from ..model.resources import amounts
from ..model.shape import parse_shape
from ..model.text import declared_name
from .site import HERE, Site


@dataclass(frozen=True)
class Project:
    number: int = 0
    path: str = ""  # This is empty for the work that was submitted without a settings file.
    sites: Mapping[str, Site] = field(default_factory=dict)  # These are as the ledger has them, by its names.
    checksum: int = 0  # This is of its file's text, by which it is known again after a move.

    @property
    def words(self) -> str:
        return f"the project {self.path}" if self.path else "the work that was submitted without a settings file"

    def declared_sites(self) -> dict[str, Site]:
        """Returns the sites as the settings name them, which is how jobs are checked."""
        declared = {}
        for site in self.sites.values():
            pools = {declared_name(name): amount for name, amount in site.pools.items() if self._has_pool(name)}
            name = declared_name(site.name)
            declared[name] = replace(site, name=name, project_number=0, pools=pools)
        return declared

    def site_name(self, declared: str) -> str:
        """Returns the ledger's name for one of its sites."""
        return declared if declared in self.sites else self._qualified(declared)

    def shape_key(self, declared: str) -> str:
        """Returns the ledger's form of a shape that was worked out from `declared_sites`."""
        shape = parse_shape(declared)
        sites = tuple(sorted(map(self.site_name, shape.sites))) if self.sites else shape.sites
        pools = amounts({self._qualified(name, self.number > 0): amount for name, amount in shape.pools})
        return str(shape._replace(project=self.number, sites=sites, pools=pools))

    def with_sites(self, declared: Mapping[str, Site], holders: Mapping[str, int]) -> "Project":
        """`holders` has the number of the project that each of the ledger's sites belongs to, also removed ones."""
        sites = {}
        for site in declared.values():
            pools = {self._qualified(name, self.number > 0): amount for name, amount in site.pools.items()}
            if site.name == HERE:  # The user's own allocations serve every project.
                sites[HERE] = replace(site, pools={})
            elif holders.get(site.name, self.number) == self.number:
                sites[site.name] = replace(site, project_number=self.number, pools=pools)
            else:
                name, workdir = self._qualified(site.name), self._qualified(site.workdir.rstrip("/"))
                sites[name] = replace(site, name=name, workdir=workdir, project_number=self.number, pools=pools)
        return replace(self, sites=sites)

    def _qualified(self, name: str, is_needed: bool = True) -> str:
        return f"{name}@{self.number}" if is_needed else name

    def _has_pool(self, name: str) -> bool:
        return int(name.partition("@")[2] or 0) == self.number
