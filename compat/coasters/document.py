"""Parses the XML file into a tree of elements with line numbers, ignoring namespaces and letter case."""

import io
import re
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
from .report import Report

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
