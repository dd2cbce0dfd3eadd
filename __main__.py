"""`python -m pilotq`."""

from .cli.main import main

main()
