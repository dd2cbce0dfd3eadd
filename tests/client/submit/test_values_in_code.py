"""A sweep's value arrives as typed or is refused, and never runs. Real bash and dash are the oracle."""

import shutil
import subprocess
from collections import Counter
from random import Random

import pytest

from pilotq.client.submit.sources.template import Template
from pilotq.config.errors import BadInput
from support.basics import examples

VALUES = [
    *("plain", "chr1:100-200", "2", "-x", "EOF", "", " ", "a  b", "*", "~", "é", "a,b", "a=b", "#", "\\", "a\\", "'"),
    *('"', "$HOME", "!!", ")", "}", "$(touch ran)", "`touch ran`", "'; touch ran; '", '"; touch ran; "', "; touch ran"),
    *("\ntouch ran\n", "x\nEOF\ntouch ran", "a[$(touch ran)]", "($(touch ran))", "\\'; touch ran; #", "\\$(touch ran)"),
]
# Each of these prints the value and nothing else.
PRINTS = [
    *("printf %s {v}", "printf %s '{v}'", 'printf %s "{v}"', "printf %s $unset{v}", 'printf %s "$unset{v}"'),
    *('x={v}; printf %s "$x"', 'export X={v}; printf %s "$X"', 'for x in {v}; do printf %s "$x"; done'),
    *("printf %s {v}>f; cat f", "case a in a) printf %s {v};; esac", "(printf %s {v})", "printf %s \\\n {v}"),
    *('f() { printf %s "$1"; }; f {v}', "printf %s {v} | cat", "sh -c 'printf %s \"$1\"' sh {v}"),
    *('x="$(printf %s. {v})"; printf %s "${x%.}"', 'x=$(printf %s. "{v}"); printf %s "${x%.}"'),
]
MAY_BE_REFUSED = [
    *(
        'x=`printf %s {v}`; printf %s "$x"',
        'printf %s "${unset:-{v}}"',
        "eval printf %s {v}",
        "command eval x={v};printf %s $x",
    ),
    *('sh -c "printf %s {v}"', "tr -d '\\n' <<EOF\n{v}\nEOF", "tr -d '\\n' <<'EOF'\n{v}\nEOF", "printf %s \\{v}"),
    *("trap 'printf %s {v}' EXIT", 'printf %s "$(case a in a) printf %s {v};; esac)"', "printf %s $(({v}))"),
    *('c="printf %s {v}"; eval "$c"', 'c="printf %s {v}"; sh -c "$c"', 'echo "printf %s {v}" | sh'),
    *('S=sh; $S -c "printf %s {v}"', 'f() { eval "$@"; }; f printf %s {v}', 'echo "printf %s {v}" >f; . ./f'),
    *('echo "printf %s {v}" >f; sh f', 'eval "$(echo printf %s {v})"', 'f() { local x={v}; printf %s "$x"; }; f'),
]
# These only must not run the value.
OF_BASH = [
    *("[[ {v} -eq 1 ]]", "[[ a && ( 1 -lt '{v}' ) ]]", "a[{v}]=1", "a[ {v} ]=1", "a=([ {v} ]=1)", "(( x = {v} ))"),
    *(
        "let x={v}",
        "declare -i x={v}",
        "declare -a x={v}",
        "printf -v {v} x",
        "test -v {v}",
        "echo >&{v}",
        "echo $'{v}'",
    ),
    *("echo $[{v}]", "read {v} <<< 1", "cat <<< {v}", "cat <(echo {v})", "a=(x {v})", "x=a; echo ${x:{v}}", ": # {v}"),
    *("eval <(:) {v}", "eval 2>/dev/null {v}", "[[ -v {v} ]]", "echo $'\\'' {v}", 'echo $"{v}"', "a=(1); unset {v}"),
    *('bash <<< "echo {v}"', "n={v}; [[ $n -gt 1 ]]", "n={v}; echo $((n + 1))", "declare -i n; n={v}"),
    *("n={v}; a=(1); echo ${a[n]}", "a=(1); declare a={v}", 'source <(echo "echo {v}")', "n={v}; x=a; echo ${x:n}"),
    *("echo {v} | xargs -I % sh -c 'echo %'", "echo 'print(\"{v}\")' | python3"),
]
# These print nothing, and mislead a careless reader about what follows.
NOISE = [
    *(": # it's", ': "it\'s"', ": '\"'", ": \\'", ": a#b", ": $# $$", ': "$(: ")")"', ": $((1 << 2))", ": `: \\'`"),
    *(": <<EOF\nit's\nEOF", ': <<-"E"\n\t"\n\tE', ': "${x:-"\'"}"', ": [a-z] [ ]", "case a in a) ;; esac", ": '$('"),
]
OPTIONS = ["-c", "-ec", "-ce", "-c -e", "-c --", "-c -", "+e -c", "-o noglob -c", "-co noglob", "-oc noglob", "+c"]
OPTIONS_OF_BASH = ["-Eec", "--norc -c", "-norc -c", "--rcfile none -c", "-O extglob -c", "--posix -c -O extglob"]
WRAPPERS = ["", "", "env", "env -i A=1", "timeout 60", "nice -n 1 env"]


def filled(command, value, **fields):
    return Template({"command": command, **fields}, ["v"]).fill({"index": ["1"], "v": [value]})[0]


def outcome(command, value, folder):
    """Returns what the command prints, or None if it is refused."""
    try:
        words = filled(command, value)["command"]
    except BadInput:
        return None
    done = subprocess.run(words, cwd=folder, capture_output=True, stdin=subprocess.DEVNULL, encoding="utf-8")
    assert not (folder / "ran").exists(), words
    return done.stdout


@pytest.mark.parametrize("shell", ["bash", "dash"])
def test_generated_scripts_print_the_value(shell, tmp_path):
    if not shutil.which(shell):
        pytest.skip(f"no {shell}")
    random, seen = Random(shell), Counter()
    for _ in range(examples(900)):
        options = random.choice(OPTIONS + OPTIONS_OF_BASH * (shell == "bash")).split()
        lines = [*random.sample(NOISE, random.randrange(3)), random.choice(PRINTS + MAY_BE_REFUSED)]
        command, value = [*random.choice(WRAPPERS).split(), shell, *options, "\n".join(lines)], random.choice(VALUES)
        printed = outcome(command, value, tmp_path)
        may_be_refused = lines[-1] in MAY_BE_REFUSED or any("${x:-" in line for line in lines)
        may_be_refused |= any("$((" in line for line in lines) and value.startswith(("a[", "("))
        assert printed == value or (printed is None and may_be_refused), (command, value)
        seen[printed is None] += 1
    assert seen[False] > seen[True] > 0


@pytest.mark.parametrize("script", OF_BASH)
def test_bash_runs_no_value(script, tmp_path):
    for value in (value for value in VALUES if "touch" in value):
        outcome(["bash", "-c", script], value, tmp_path)


@pytest.mark.parametrize(
    "line",
    ["bash call.sh -locus {v}", "bash -e call.sh -c {v}", "sh -c : sh {v}", "python3 tool.py -c x{v}", "grep sh {v}"],
)
def test_an_argument_is_no_script(line):
    words = line.split()
    assert filled(words, "a'b")["command"] == [word.replace("{v}", "a'b") for word in words]


@pytest.mark.parametrize(
    ("command", "value", "advice"),
    [
        (["wrapper", "bash", "-c", "echo {v}"], "a b", "--env 'VALUE={v}'"),
        (["tcsh", "-c", "echo {v}"], "a;b", "--env"),
        (["ssh", "host", "echo", "{v}"], "a;b", "--env"),
        (["zsh", "-oerrexit", "-c", "echo {v}"], "a;b", "--env"),
        (["bash", "{v}", "x"], "-c", "put -- before"),
        (["python3", "-u", "-c", "print('{v}')"], "it's", "as an argument"),
        (["sh", "-c", "awk -F , '/{v}/' f"], '/{system("x")}/', "as an argument"),
        (["bash", "-c", "echo $(({v} + 1))"], "010", "10#{v}"),
        (["bash", "-c", "n={v}; echo $((n + 1))"], "010", "10#$NAME"),
        (["perl", "-I", "lib", "-le", 'print "{v}"'], "me@lab.org", "as an argument"),
        (["python3", "-W", "ignore", "-c", 'print("{v}")'], 'a"b', "as an argument"),
        (["python3", '-cprint("{v}")'], 'a"b', "as an argument"),
        (["node", '--eval=f("{v}")'], 'a"b', "as an argument"),
        (["bash", "-c", "$PY -c 'print(\"{v}\")'"], 'a"b', "--env"),
        (["env", "-S", "bash -c", "echo {v}"], "a;b", "--env"),
    ],
)
def test_a_refusal_says_what_to_type(command, value, advice):
    assert filled(command, "7")
    with pytest.raises(BadInput) as refusal:
        filled(command, value)
    assert advice in str(refusal.value)


@pytest.mark.parametrize(
    "script",
    [
        'eval "$(echo true)"; printf %s {v}',
        'f() { local x="{v}"; printf %s "$x"; }; f',
        "n=0; n=$((n + 1)); printf %s {v}",
        'n={v}; : || echo $((10#$n)); printf %s "$n"',
        "printf %s {v} | sh -c cat",
    ],
)
def test_everyday_scripts_take_a_value_with_spaces(script, tmp_path):
    assert outcome(["env", "-u", "X", "bash", "-c", script], "01 it's", tmp_path) == "01 it's"


def test_setup_lines_are_shell_text_too():
    assert filled(["true"], "a b", setup=["cd {v}"])["setup"] == ["cd 'a b'"]


def test_a_command_inside_arithmetic_takes_any_value(tmp_path):
    (tmp_path / "a b").write_text("1\n2\n")
    assert outcome(["bash", "-c", "echo $(( $(wc -l < {v}) * 2 ))"], "a b", tmp_path) == "4\n"
