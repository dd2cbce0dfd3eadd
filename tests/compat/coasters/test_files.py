"""Files as people save them, and files that are broken."""

import random
import re

import pytest

from pilotq.compat.coasters import import_sites
from pilotq.config.errors import BadInput
from pilotq.config.limits import SETTINGS_BYTES

POOL = """\
<pool handle="a">
  <execution provider="coaster" jobmanager="ssh-cl:slurm" url="head.example.org"/>
  <profile namespace="globus" key="jobsPerNode">8</profile>
  <profile namespace="globus" key="maxwalltime">00:05:00</profile>
  <profile namespace="globus" key="providerAttributes">slurm.qos=low</profile>
  <profile namespace="karajan" key="jobThrottle">.63</profile>
  <profile namespace="env" key="MODE">fast</profile>
  <workdirectory>/home/zoë</workdirectory>
</pool>
"""
CONFIG = f"<config>\n{POOL}</config>\n"

FORMS = {
    "bare pool": POOL,
    "byte order mark": CONFIG.encode("utf-8-sig"),
    "UTF-16": CONFIG.encode("utf-16"),
    "declared Latin-1": f'<?xml version="1.0" encoding="ISO-8859-1"?>{CONFIG}'.encode("latin-1"),
    "CRLF": CONFIG.replace("\n", "\r\n"),
    "namespace": CONFIG.replace("<config>", '<config xmlns="urn:sites">'),
    "prefix": re.sub("<(/?)", r"<\1s:", CONFIG).replace("<s:config>", '<s:config xmlns:s="urn:sites">'),
    "upper case": re.sub(r'</?\w+|\w+="|jobsPerNode|ssh-cl:slurm|"env"', lambda word: word[0].upper(), CONFIG),
    "padding": CONFIG.replace(">8<", ">\n\t8 <!-- cores -->\n<").replace('"jobsPerNode"', '" jobsPerNode "'),
    "CDATA": CONFIG.replace(">8<", "><![CDATA[8]]><"),
    "token in a comment": CONFIG + "<!-- <workdirectory>_WORK_</workdirectory> -->",
}


@pytest.mark.parametrize("form", FORMS)
def test_other_forms_give_the_same_site(load_text, form):
    sites, _ = load_text(FORMS[form])
    assert sites == load_text(CONFIG)[0]
    assert (sites["a"].cores_per_node, sites["a"].workdir) == (8, "/home/zoë")


def test_pools_without_a_root_and_with_awkward_handles(load_text):
    handles = ["a", "a", "my site/1", "any", ""]
    text = '<?xml version="1.0"?>\n' + "".join(POOL.replace('"a"', f'"{handle}"') for handle in handles)
    sites, notices = load_text(text.encode("utf-8-sig"))
    assert list(sites) == ["a", "a-2", "my-site-1", "any-2", "site"]
    assert any(":11: the handle 'a' is taken" in notice for notice in notices)


BROKEN = {
    "empty": ("", ":1: .*empty or cut short"),
    "cut short": (CONFIG.removesuffix("</config>\n"), ":11: .*cut short"),
    "mismatch": (CONFIG.replace("</workdirectory>", "</workdir>"), ":9: .*mismatched tag"),
    "undeclared Latin-1": (CONFIG.encode("latin-1"), ":9: .*save the file as UTF-8"),
    "unknown encoding": (f'<?xml version="1.0" encoding="no-such"?>{CONFIG}', ":1: .*save it as UTF-8"),
    "no pool": ("<html><body/></html>", ":1: no <pool>"),
    "no execution": ('\n<pool handle="a"/>', ":2: .*add a line like <execution"),
    "tokens": (CONFIG.replace(">8<", ">_N_<").replace("zoë", "_ME_"), r":4: .*_N_ \(line 4\), _ME_ \(line 9\)"),
    "variable name": (CONFIG.replace("MODE", "A B"), ":8: env: 'A B' is not a variable's name"),
    "entity": ('\n<!DOCTYPE c [<!ENTITY n "8">]>' + CONFIG.replace(">8<", ">&n;<"), ":2: a DOCTYPE .*remove it"),
    "too large": (CONFIG + " " * SETTINGS_BYTES, ": a sites.xml may have at most 1M"),
    "too many pools": ("<config>" + "<pool/>" * 1001 + "</config>", ":1: .*at most 1,000 pools"),
    "deep": ("<a>" * 20_000 + "</a>" * 20_000, ":1: no <pool>"),
}


@pytest.mark.parametrize("case", BROKEN)
def test_broken_files_are_refused_with_line_and_cause(load_text, case):
    content, message = BROKEN[case]
    with pytest.raises(BadInput, match=f"sites.xml{message}"):
        load_text(content)


def test_no_other_file_is_read(load_text, tmp_path):
    other = tmp_path / "other.txt"
    other.write_text("8")
    with pytest.raises(BadInput, match="DOCTYPE"):
        load_text(f'<!DOCTYPE c [<!ENTITY n SYSTEM "{other.as_uri()}">]>' + CONFIG.replace(">8<", ">&n;<"))


@pytest.mark.parametrize("name", ["missing.xml", "."])
def test_an_unreadable_path_is_refused(tmp_path, name):
    with pytest.raises(BadInput, match=r"name a sites\.xml that you can read"):
        import_sites(tmp_path / name)


def test_mangled_files_load_or_are_refused_with_a_line(load_text):
    rng = random.Random(1)
    pieces = re.findall(r"\w+|.", CONFIG, re.DOTALL)
    words = [index for index, piece in enumerate(pieces) if piece.isalnum()]
    odd = ["", "0", "-1", "1e9", "9" * 30, "<", "&", '"', "\0", "&#10;", "é", "$NO_SUCH", "{x}", "_X_", ":", ";", "="]
    odd += ["local", "condor", "cobalt", "pbs", "slots", "maxNodes", "nodeGranularity", "maxtime", "queue", "nodes"]
    loaded, refusals = 0, []
    for _ in range(600):
        mangled = pieces.copy()
        for _ in range(rng.randint(1, 3)):
            mangled[rng.choice(words) if rng.random() < 0.8 else rng.randrange(len(pieces))] = rng.choice(odd)
        try:
            loaded += len(load_text("".join(mangled))[0])
        except BadInput as error:
            refusals.append(str(error))
    assert [message for message in refusals if not re.search(r"sites\.xml:\d+: .+; .+", message)] == []
    assert min(loaded, len(refusals)) > 50
