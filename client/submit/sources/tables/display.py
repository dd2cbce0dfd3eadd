"""Shows a workbook's cell as a spreadsheet does, for the number formats that tables of samples use."""

import datetime
import re
from decimal import ROUND_HALF_UP, Decimal, localcontext

_TOKEN = re.compile(r'"[^"]*"|\\.|[_*].|\[[^\]]*\]|AM/PM|General|([ymdhs])\1*|.', re.I | re.S)
_NUMBER = re.compile(r"([#0?,]*)(?:\.([#0?]*))?(?:(E)([+-])(0+))?", re.I)
# These stand for the reader's own form of a date, which the file does not hold.
_LOCAL_DATES = {"mm-dd-yy": "yyyy-mm-dd", "m/d/yy h:mm": "yyyy-mm-dd hh:mm"}
_EPOCH = datetime.datetime(1899, 12, 30)
_Moment = datetime.date | datetime.time | datetime.timedelta


def displayed(value: object, number_format: str) -> str:
    """Raises ValueError for a format that it does not know."""
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).upper()
    sections = re.findall(r'(?:"[^"]*"|\\.|[^;])*;', f"{_LOCAL_DATES.get(number_format, number_format)};")
    if isinstance(value, _Moment):
        return _moment(value, _tokens(sections[0]))
    if not isinstance(value, int | float):
        return str(value)
    chosen = 1 if value < 0 and len(sections) > 1 else 2 if value == 0 and len(sections) > 2 else 0
    # A spreadsheet keeps 15 digits, so that 0.1 + 0.2 is 0.3.
    number = Decimal(value if isinstance(value, int) else f"{value:.15g}")
    text = _number(abs(number), _tokens(sections[chosen]))
    return ("-" * (value < 0 and not chosen and bool(re.search("[1-9]", text))) + text).strip()


def _tokens(section: str) -> list[str]:
    return [match[0] for match in _TOKEN.finditer(section[:-1])]


def _literal(token: str) -> str:
    if token[0] == "[":
        if token[1] in "<>=":
            raise ValueError(token)
        return token[2:-1].partition("-")[0] if token[1] == "$" else ""  # A currency is shown, and a colour is not.
    return {'"': token[1:-1], "\\": token[1:], "_": "", "*": ""}.get(token[0], token)


def _number(number: Decimal, tokens: list[str]) -> str:
    if general := [at for at, token in enumerate(tokens) if token.lower() in ("general", "@")]:
        start, end, text = general[0], general[0] + 1, f"{number.normalize():f}"
    elif digits := [at for at, token in enumerate(tokens) if token in ("0", "#", "?")]:
        start, end = digits[0] - (tokens[digits[0] - 1 : digits[0]] == ["."]), digits[-1] + 1
        if tokens[end : end + 1] == [","] or "/" in tokens[start:end]:
            raise ValueError(tokens)
        text = _digits(number * 100 ** tokens.count("%"), tokens[start:end])
    else:
        start, end, text = 0, 0, ""
    return "".join(map(_literal, tokens[:start])) + text + "".join(map(_literal, tokens[end:]))


def _digits(number: Decimal, tokens: list[str]) -> str:
    if not (match := _NUMBER.fullmatch("".join(tokens))):
        return _spread(number, tokens)
    whole, decimals, exponent = match[1], match[2] or "", ""
    with localcontext(rounding=ROUND_HALF_UP, prec=400):
        if match[3]:
            if len(whole) != 1:
                raise ValueError(tokens)
            power = Decimal(f"{number:.{len(decimals)}e}").adjusted() if number else 0
            sign = "-" if power < 0 else match[4].strip("-")
            number, exponent = number.scaleb(-power), f"{match[3]}{sign}{abs(power):0{len(match[5])}}"
        before, _, after = f"{number:.{len(decimals)}f}".partition(".")
    before = before.lstrip("0").zfill(whole.count("0"))
    before = re.sub(r"(?<=\d)(?=(\d{3})+$)", ",", before) if "," in whole else before
    after = after.rstrip("0").ljust(decimals.count("0"), "0")
    return before + ("" if match[2] is None else f".{after}") + exponent


def _spread(number: Decimal, tokens: list[str]) -> str:
    """Fills a format such as 000-0000, which has other text among its digits."""
    if {".", ",", "#", "?"}.intersection(tokens):
        raise ValueError(tokens)
    digits = list(str(number.to_integral_value(ROUND_HALF_UP)).zfill(tokens.count("0")))
    rest = [digits.pop() if token == "0" else _literal(token) for token in reversed(tokens)]
    return "".join([*digits, *reversed(rest)])


def _moment(value: _Moment, tokens: list[str]) -> str:
    if isinstance(value, datetime.timedelta):
        moment = _EPOCH + value
    elif isinstance(value, datetime.time):
        moment = datetime.datetime.combine(_EPOCH, value)
    else:
        moment = value if isinstance(value, datetime.datetime) else datetime.datetime.combine(value, datetime.time())
    codes = [token.lower() for token in tokens]
    if "0" in codes or "general" in codes:
        raise ValueError(tokens)
    moment += datetime.timedelta(seconds=0.5)
    seconds = int((moment - _EPOCH).total_seconds())
    hour = (moment.hour - 1) % 12 + 1 if "am/pm" in codes else moment.hour
    numbers = {"d": moment.day, "m": moment.month, "h": hour, "s": moment.second}
    names = {"yy": "%y", "yyyy": "%Y", "mmm": "%b", "mmmm": "%B", "ddd": "%a", "dddd": "%A", "am/pm": "%p"}
    units = [(at, code.strip("[]")[0]) for at, code in enumerate(codes) if re.fullmatch(r"\[?[ymdhs]+\]?", code)]
    parts = [
        moment.strftime(names[code]) if code in names else _literal(one)
        for one, code in zip(tokens, codes, strict=True)
    ]
    for position, (at, unit) in enumerate(units):
        code = codes[at]
        if code[0] == "[":
            parts[at] = str(seconds // {"h": 3600, "m": 60}.get(unit, 1)).zfill(len(code) - 2)
        elif code not in names:
            if unit == "y" or len(code) > 2:
                raise ValueError(tokens)
            # An m stands for minutes after hours or before seconds, and otherwise for the month.
            before, after = (dict(enumerate(units)).get(position + step, (0, ""))[1] for step in (-1, 1))
            is_minute = unit == "m" and (before == "h" or after == "s")
            parts[at] = str(moment.minute if is_minute else numbers[unit]).zfill(len(code))
    return "".join(parts)
