#!/bin/sh -e
# A job of 12 seconds gets through blocks of 8: it is signalled ahead of each block's end, saves, and is requeued.
pilotq run --batch long --checkpoint USR1 -- python3 count.py 120
pilotq jobs long
