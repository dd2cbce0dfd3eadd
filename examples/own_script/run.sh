#!/bin/sh -e
# pilotq asks for no nodes here: your own batch script brings them.
pilotq submit --batch mine --array 1-40 -- sleep 0.5
sbatch agents.sbatch
pilotq wait mine
