"""The value of a merge."""

import re
from codecs import BOM_UTF8

from metroline.formats import charsets
from metroline.formats.documents import xml_in
from metroline.tables.metro.commands import Merge

_XML_DECLARATION = re.compile(rb"\A\s*<\?xml\s[^>]*\?>\s*")


def joined(asker: Merge, values: list[bytes]) -> bytes:
    frame = [asker.header, asker.demarcator, asker.footer]
    if asker.strip_xml_declarations:
        # A part loses the words that say how it is written, so it must be written as the whole is.
        texts = [piece.decode(errors="backslashreplace") for piece in frame]
        encoding = charsets.encoding_for("".join(texts))
        frame = [charsets.write(text, encoding) for text in texts]
        values = [value if value.isascii() else xml_in(encoding, value) for value in values]
    values = [value.removeprefix(BOM_UTF8) for value in values]
    if asker.strip_xml_declarations:
        values = [_XML_DECLARATION.sub(b"", value) for value in values]
    header, demarcator, footer = frame
    return header + demarcator.join(values) + footer
