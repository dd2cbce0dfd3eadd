"""A call sees the user's modules as a forked worker does. The real `ProcessPoolExecutor` is the oracle."""

import json
import textwrap

import pytest

LIB = """
import abc, collections, contextvars, dataclasses, enum, functools, logging, os, random, sqlite3, threading
from os import environ
from random import random as draw

RATE, GONE, OPTIONS, UNSET = 0.1, 1, {"a": [1]}, object()
REGISTRY, LOCK, log = [], threading.Lock(), logging.getLogger("lib")
DATABASE, LATER, HANDLE = sqlite3.connect(":memory:"), None, None
Pair = collections.namedtuple("Pair", "a b")

class Colour(enum.Enum):
    RED = 1

@dataclasses.dataclass
class Model:
    size: int = 1
    SCALE = 1
    def predict(self): return self.size * self.SCALE

class Store:
    def __init__(self): self.lock, self.rows, self.database = threading.Lock(), [], sqlite3.connect(":memory:")

def counted(function):
    calls = 0
    @functools.wraps(function)
    def wrapper():
        nonlocal calls
        calls += 1
        return function(calls)
    return wrapper

@counted
def count(calls): return calls
STORE = Store()
def load(rate):
    global RATE
    RATE = rate
def plain(): return "plain"
def is_unset(value=UNSET): return value is UNSET
def option(options=OPTIONS): return options["a"]
def scaled(factor=1): return factor
@functools.singledispatch
def show(value): return "any"
@functools.lru_cache
def settings(): return {"rate": 1}
class Base(abc.ABC): pass
def kinds(): return [kind.__name__ for kind in Base.__subclasses__()]
if os.environ.get("PRECISE"):
    def precision(): return "high"
else:
    def precision(): return "low"
CURRENT, LOCAL, READY = contextvars.ContextVar("current", default=1), threading.local(), threading.Event()
"""
PLUGIN = "import lib\nfrom lib import OPTIONS\nlib.REGISTRY.append('plugin')\nAT_IMPORT = 1 / (lib.RATE - 0.1)"
# Each has what the script does, and what a call then looks at.
CASES = {
    "a function sets a variable": ("lib.load(0.5)", "lib.RATE"),
    "a module is imported after that": ("import plugin", "plugin.AT_IMPORT, lib.REGISTRY"),
    "a container changes": ("lib.OPTIONS['a'].append(2)", "lib.option(), plugin.OPTIONS is lib.OPTIONS"),
    "a container is replaced": ("lib.OPTIONS = {'a': 7}", "lib.OPTIONS, lib.option(), plugin.OPTIONS"),
    "a sentinel": ("lib.HELD = [lib.UNSET]", "lib.is_unset(), lib.is_unset(lib.HELD[0])"),
    "a class attribute": ("lib.Model.SCALE = 5", "lib.Model(2).predict()"),
    "a method": ("lib.Model.predict = lambda self: LIMIT", "lib.Model().predict()"),
    "a wrapper": ("lib.plain = functools.wraps(f := lib.plain)(lambda: f() + '!')", "lib.plain()"),
    "a default": ("lib.scaled.__defaults__ = (3,); lib.scaled.note = 4", "lib.scaled(), lib.scaled.note"),
    "a closure": ("lib.count(), lib.count()", "lib.count()"),
    "a deleted variable": ("del lib.GONE", "hasattr(lib, 'GONE')"),
    "an object with a lock": ("lib.STORE.rows.append(1)", "lib.STORE.rows, lib.STORE.lock.acquire()"),
    "what can't be pickled": ("", "[one.execute('select 1').fetchall() for one in (lib.DATABASE, lib.STORE.database)]"),
    "a new lock": ("lib.LATER = threading.Lock()", "lib.LATER.acquire(), lib.LOCK.acquire(), lib.log.name"),
    "a large value": ("lib.LARGE = list(range(200_000))", "sum(lib.LARGE)"),
    "own types": ("lib.KEPT = lib.Pair(lib.Colour.RED, lib.Model(4))", "lib.KEPT.a is lib.Colour.RED, lib.KEPT.b.size"),
    "a dispatcher": ("lib.show.register(int, lambda _: 'int')", "lib.show(1), lib.show('')"),
    "a cached singleton": ("lib.settings()['rate'] = 5", "lib.settings()"),
    "subclasses": ("import zebra, ant", "lib.kinds()"),
    "a module that registers": ("import codec", "codecs.lookup('own').name"),
    "another condition": ("os.environ['PRECISE'] = '1'", "lib.precision()"),
    "an enum, an ABC": ("lib.Colour.RED.hue = 5; lib.Base.register(int)", "lib.Colour(1).hue, isinstance(1, lib.Base)"),
    "holders": ("lib.CURRENT.set(2); lib.READY.set()", "lib.CURRENT.get(), lib.READY.is_set()"),
    "a thread's own": ("lib.LOCAL.value = 3", "lib.LOCAL.value"),
    "a computed import": ("lib.load(0.7)", "importlib.import_module('l' + 'ib').RATE"),
    "a package's objects": ("mine = random.Random(); mine.setstate(random.getstate())", "lib.draw() == mine.random()"),
    "the script's own import": (
        "from random import random as own",
        "own() == mine.random(), lib.environ is os.environ",
    ),
}
SCRIPT = """
import codecs, concurrent.futures, functools, importlib, json, multiprocessing, os, random, sys, threading
import lib, pilotq
LIMIT, seen = 9, {{}}
def pool():
    if sys.argv[1] == "fork":
        return concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("fork"))
    return pilotq.Executor(batch=sys.argv[1] if sys.argv[1] == "durable" else None)
{steps}
print(json.dumps(seen))
"""


@pytest.fixture
def with_modules(lab):
    lab.write("lib.py", LIB)
    lab.write("plugin.py", PLUGIN)
    lab.write(
        "codec.py", "import codecs\ncodecs.register(lambda name: codecs.lookup('ascii') if name == 'own' else None)"
    )
    for name in ("zebra", "ant"):
        lab.write(f"{name}.py", f"import lib\nclass {name}(lib.Base): pass")
    lab.local(cores=1)
    return lab


@pytest.mark.parametrize("kind", ["plain", "durable"])
def test_calls_see_what_a_forked_worker_would(with_modules, kind):
    steps = "".join(
        f"{change}\ndef look(): return {look}\nwith pool() as one: seen[{name!r}] = one.submit(look).result()\n"
        for name, (change, look) in CASES.items()
    )
    found, forked = (json.loads(with_modules.python(SCRIPT.format(steps=steps), one)) for one in (kind, "fork"))
    assert found == forked


def test_later_changes_arrive_and_what_the_initializer_and_calls_have_done_stays(with_modules):
    script = """
        import lib, pilotq
        from lib import OPTIONS, DATABASE
        def start():
            lib.load("own")
            lib.OPTIONS["b"] = 1
        def look():
            lib.REGISTRY.append(0)
            return lib.RATE, OPTIONS.get("b"), lib.GONE, len(lib.REGISTRY), DATABASE is lib.DATABASE
        with pilotq.Executor(initializer=start) as pool:
            for lib.GONE in (2, 3, 1):
                lib.RATE += 1
                print(*pool.submit(look).result())
    """
    assert with_modules.python(script).splitlines() == ["own 1 2 1 True", "own 1 3 2 True", "own 1 1 3 True"]


def test_a_replaced_value_that_cannot_be_pickled_is_refused_by_name(with_modules):
    script = """
        import multiprocessing, sqlite3, lib, pilotq
        lib.HANDLE, lib.DATABASE = open("lib.py"), sqlite3.connect("other.db")
        lib.STORE.database, lib.LATER = sqlite3.connect("other.db"), multiprocessing.Value("i")
        def hides():
            try:
                return lib.DATABASE.execute("select 1").fetchall()
            except Exception:
                return "wrong"
        def connect(): lib.DATABASE = sqlite3.connect("other.db")
        with pilotq.Executor() as pool:
            for call in (lambda: lib.HANDLE.read(), hides, lambda: bool(lib.STORE.database), lambda: lib.LATER.value):
                print(str(pool.submit(call).exception()).split()[3])
            print(pool.submit(lib.plain).result())
        with pilotq.Executor(initializer=connect) as pool:
            print(pool.submit(hides).result())
    """
    names = ["lib.HANDLE,", "lib.DATABASE,", "lib.STORE.database,", "lib.LATER,"]
    assert with_modules.python(textwrap.dedent(script)).split() == [*names, "plain", "[(1,)]"]


def test_mapped_files_are_shared_and_an_import_empties_no_file(lab):
    pytest.importorskip("numpy")
    lab.write("held.py", "import numpy\nOUT, LOG = numpy.memmap('held', 'i1', 'w+', 0, 2), open('log', 'w', 1)")
    lab.write("large.py", "import numpy\nOPTIONS = {'rate': 0, 'data': numpy.zeros(100_000)}")
    script = """
        import multiprocessing, numpy, held, large, pilotq
        own, shared = numpy.memmap("own", "i1", "w+", 0, 2), numpy.frombuffer(multiprocessing.RawArray("d", 2))
        held.OUT[0] = own[0] = 5
        print("before", file=held.LOG)
        def write():
            held.OUT[1] = own[1] = 7
            print("call", file=held.LOG)
        with pilotq.Executor() as pool:
            pool.submit(write).result()
            print(held.OUT, own, type(pool.submit(lambda: shared.fill(1)).exception()).__name__)
            print([pool.submit(lambda: large.OPTIONS["rate"]).result() for large.OPTIONS["rate"] in (1, 2)])
    """
    assert lab.python(script) == "[5 7] [5 7] BadInput\n[1, 2]\n" and lab.lines("log") == ["before", "call"]
