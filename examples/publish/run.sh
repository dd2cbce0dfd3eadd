#!/bin/sh -e
pilotq up
eval "$(pilotq env)"
python3 publish.py
