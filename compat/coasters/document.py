"""Parses the XML file into a tree of elements, fills in its placeholders, and reports by line."""

import io
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from xml.parsers.expat import errors
from xml.sax import SAXParseException
from xml.sax.handler import ContentHandler, feature_namespaces
from xml.sax.xmlreader import Locator

from defusedxml import DefusedXmlException
from defusedxml.expatreader import create_parser

from ...config.errors import BadInput
from ...config.limits import SETTINGS_BYTES
from ...model.text import format_size

_PROLOG = re.compile(rb"(?:\xef\xbb\xbf)?(?:<\?xml[^>]*>)?")
_CURES = {
    errors.XML_ERROR_UNBOUND_PREFIX: "declare the prefix, or replace Karajan's elements by the values that they give",
    errors.XML_ERROR_JUNK_AFTER_DOC_ELEMENT: "put all the pools inside one <config>",
    errors.XML_ERROR_MISPLACED_XML_PI: "remove whatever stands before <?xml",
    errors.XML_ERROR_NO_ELEMENTS: "the file is empty or cut short; close every element",
    errors.XML_ERROR_INVALID_TOKEN: "use straight quotes, write & and < as &amp; and &lt;, and save the file as UTF-8",
    errors.XML_ERROR_UNDEFINED_ENTITY: "write the character itself",
    errors.XML_ERROR_TAG_MISMATCH: "close each element before its parent, spelled as it was opened",
}


@dataclass
class Report:
    file: str
    lines: list[tuple[int, str]] = field(default_factory=list)

    def error(self, line: int, message: str) -> BadInput:
        return BadInput(f"{self.file}:{line}: {message}")

    def note(self, line: int, message: str) -> None:
        self.lines.append((line, message))

    def notices(self) -> list[str]:
        return [f"{self.file}:{line}: {message}" for line, message in sorted(self.lines, key=lambda note: note[0])]


@dataclass
class Element:
    """An XML element. `name` and the keys of `attributes` are in lower case."""

    name: str
    line: int
    attributes: dict[str, str] = field(default_factory=dict)
    children: list["Element"] = field(default_factory=list)
    pieces: list[str] = field(default_factory=list)

    @property
    def text(self) -> str:
        return "".join(self.pieces).strip()


def read_document(report: Report) -> Element:
    try:
        with open(report.file, "rb") as file:
            data = file.read(SETTINGS_BYTES + 1)
    except OSError as error:
        raise BadInput(f"{report.file}: {error.strerror}; name a sites.xml that you can read") from None
    if len(data) > SETTINGS_BYTES:
        raise BadInput(f"{report.file}: a sites.xml may have at most {format_size(SETTINGS_BYTES)}; split it by pools")
    return _parse(data, report, may_wrap=True)


def _parse(data: bytes, report: Report, *, may_wrap: bool) -> Element:
    builder = _Builder()
    parser = create_parser(forbid_dtd=True)
    parser.setFeature(feature_namespaces, True)
    parser.setContentHandler(builder)
    try:
        parser.parse(io.BytesIO(data))
    except SAXParseException as error:
        cause = error.getMessage()
        if may_wrap and cause == errors.XML_ERROR_JUNK_AFTER_DOC_ELEMENT and builder.root.name == "pool":
            # Pools were often passed around without their <config>.
            return _parse(_wrapped(data), report, may_wrap=False)
        cure = _CURES.get(cause, "mend the XML there")
        raise report.error(error.getLineNumber() or 1, f"not well-formed XML ({cause}); {cure}") from None
    except DefusedXmlException:
        raise report.error(builder.line, "a DOCTYPE could expand entities or name other files; remove it") from None
    except (ValueError, LookupError):
        raise report.error(1, "its encoding can't be read; save it as UTF-8, and say so in <?xml") from None
    return builder.root


def _wrapped(data: bytes) -> bytes:
    return _PROLOG.sub(lambda prolog: prolog[0] + b"<config>", data, count=1) + b"</config>"


class _Builder(ContentHandler):
    def __init__(self) -> None:
        super().__init__()
        self._open = [Element("", 1)]
        self._place = Locator()

    @property
    def root(self) -> Element:
        return self._open[0].children[0]

    @property
    def line(self) -> int:
        return self._place.getLineNumber() or 1

    def setDocumentLocator(self, locator: Locator) -> None:
        self._place = locator

    def startElementNS(self, name: tuple[str | None, str], qname: str | None, attrs: Any) -> None:
        element = Element(name[1].lower(), self.line, {key.lower(): text.strip() for (_, key), text in attrs.items()})
        self._open[-1].children.append(element)
        self._open.append(element)

    def endElementNS(self, name: tuple[str | None, str], qname: str | None) -> None:
        self._open.pop()

    def characters(self, content: str) -> None:
        self._open[-1].pieces.append(content)


def shown(text: str) -> str:
    """Returns text from the file, shortened and quoted so that it is safe to print."""
    return repr(text if len(text) <= 80 else text[:80] + "...")


_TOKEN = re.compile(r"(?<![A-Za-z0-9_])_[A-Z][A-Z0-9_]{0,60}_(?![A-Za-z0-9_])")
_VARIABLE = re.compile(r"\{env\.(\w+)\}|\$\{(\w+)\}|\$([A-Za-z_]\w*)|(\{[A-Za-z_][\w.]*\})", re.ASCII)


class Unfilled(Exception):
    """A variable can't be filled in. The message says why, and how to fix it."""


def refuse_tokens(root: Element, report: Report) -> None:
    lines: dict[str, int] = {}
    stack = [root]
    while stack:
        element = stack.pop()
        stack += reversed(element.children)
        values = [value for name, value in element.attributes.items() if name != "key"]
        for token in _TOKEN.findall(" ".join([element.text, *values])):
            lines.setdefault(token, element.line)
    if lines:
        tokens = ", ".join(f"{token} (line {line})" for token, line in list(lines.items())[:20])
        raise report.error(min(lines.values()), f"this is a template; put your own values in place of {tokens}")


def expand(text: str, environment: Mapping[str, str]) -> tuple[str, list[str]]:
    """Returns the text with its variables filled in, and the names of those variables."""
    used = []

    def value(match: re.Match[str]) -> str:
        if match[4]:
            raise Unfilled(f"{match[4][:80]} is a variable of Swift's; write its value in its place")
        name = match[1] or match[2] or match[3]
        if not environment.get(name):
            raise Unfilled(f"${name[:80]} is not set; set it and import again, or write its value in its place")
        used.append(name)
        return environment[name]

    return _VARIABLE.sub(value, text), used
