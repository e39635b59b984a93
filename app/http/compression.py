"""Unpacks a reply. aiohttp would take the first half of a gzip stream for all of it."""

import gzip
import io
import zlib

ACCEPTED = "gzip, deflate"
PACKED = ("gzip", "x-gzip", "deflate", "br", "zstd")


class CannotUnpack(Exception):
    """Its text follows the server's address."""


def unpack(body: bytes, encoding: str, most_bytes: int) -> bytes:
    """Stops after `most_bytes`."""
    try:
        if encoding.endswith("gzip"):
            return gzip.GzipFile(fileobj=io.BytesIO(body)).read(most_bytes)
        if encoding == "deflate":
            has_header = body[0] & 0xF == 8  # Some servers leave zlib's out.
            stream = zlib.decompressobj(zlib.MAX_WBITS if has_header else -zlib.MAX_WBITS)
            content = stream.decompress(body, most_bytes)
            if not stream.eof and len(content) < most_bytes:
                raise EOFError
            return content
    except (EOFError, gzip.BadGzipFile, zlib.error):
        raise CannotUnpack(f"answers with {encoding} that is cut short or damaged") from None
    raise CannotUnpack(f"answers in {encoding}. Send no Accept-Encoding but {ACCEPTED}")
