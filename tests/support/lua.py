"""Prints all of the ledger's Lua as one file, for `python -m tests.support.lua | luacheck -`.

The files share their local names, so a linter can check them only together.
"""

from pilotq.ledger.store import scripts

from .basics import ROOT

FOLDER = ROOT / "ledger" / "lua"


def script_names():
    names = (str(path.relative_to(FOLDER).with_suffix("")) for path in sorted(FOLDER.glob("*/*.lua")))
    return [name for name in names if not name.startswith("library/")]


if __name__ == "__main__":
    print("-- luacheck: std lua51, read globals redis cjson cmsgpack ARGV, no max line length")
    for part in scripts.LIBRARY:
        print(scripts.source_of(f"library/{part}"))
    print("return {", *(f"function()\n{scripts.source_of(name)}\nend," for name in script_names()), "}", sep="\n")
