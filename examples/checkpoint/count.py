"""Counts slowly, and goes on from where SIGUSR1 last stopped it."""

import signal
import sys
from pathlib import Path

signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
saved, goal = Path("saved"), int(sys.argv[1])
first = int(saved.read_text()) if saved.exists() else 0
for step in range(first, goal):
    if signal.sigtimedwait([signal.SIGUSR1], 0.1):
        Path("saved.new").write_text(str(step))
        Path("saved.new").replace(saved)  # whole or not at all
        sys.exit()
print(f"counted from {first} to {goal}")
