"""The kinds of directives that pilotq reads."""

from .dialect import Dialect
from .lsf import Lsf
from .pbs import Pbs
from .sge import GridEngine
from .slurm import Slurm

# A script that has directives for several batch systems is read as the first of them.
DIALECTS: dict[str, Dialect] = {dialect.lrm[0]: dialect for dialect in (Slurm(), Pbs(), GridEngine(), Lsf())}
