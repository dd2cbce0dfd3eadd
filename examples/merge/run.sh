#!/bin/sh -e
# Count the primes below a million in ten parts, and add the parts up once all are done.
pilotq submit --batch parts --array 0-9 --stdout 'parts/{name}' -- \
    sh -c 'seq {index}00000 {index}99999 | factor | grep -c ": [0-9]*$"'
pilotq run --after parts -- sh -c "awk '{ sum += \$1 } END { print sum }' parts/*"
