"""Calls a Python function on the nodes."""

from pilotq import Executor


def steps(number):
    count = 0
    while number > 1:
        number, count = 3 * number + 1 if number % 2 else number // 2, count + 1
    return count


with Executor(time="1m") as pool:
    bests = pool.map(lambda start: max(range(start, start + 1000), key=steps), range(1, 10_000, 1000))
    best = max(bests, key=steps)
print(f"{best} takes {steps(best)} steps")
