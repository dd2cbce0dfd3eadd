#!/bin/sh -e
python3 collatz.py
