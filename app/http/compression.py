"""Unpacks a reply, and never takes the first half of a stream for all of it."""

import zlib

ACCEPTED = "gzip, deflate"
PACKED = ("gzip", "x-gzip", "deflate", "br", "zstd")
#: A gateway may pack what is packed already. Each further layer multiplies the work.
MOST_LAYERS = 2
#: gzip may come as a row of streams. Thousands of empty ones would hold up the loop for seconds.
MOST_MEMBERS = 256


class CannotUnpack(Exception):
    """Its text follows the server's address."""


def unpack(body: bytes, codings: list[str], most_bytes: int) -> bytes:
    """Stops after `most_bytes`. Some servers name a charset as a coding, which does no harm."""
    layers = [coding for coding in codings if coding in PACKED]
    if len(layers) > MOST_LAYERS:
        raise CannotUnpack(f"answers with a body that is packed more than {MOST_LAYERS} times")
    for encoding in reversed(layers):
        if 0 < len(body) < most_bytes:
            body = _unpack_once(body, encoding, most_bytes)
    return body


def _unpack_once(body: bytes, encoding: str, most_bytes: int) -> bytes:
    try:
        if encoding.endswith("gzip"):
            return _gunzip(body, most_bytes)
        if encoding == "deflate":
            has_header = body[0] & 0xF == 8  # Some servers leave zlib's out.
            return _inflate(body, zlib.MAX_WBITS * (1 if has_header else -1), most_bytes)[0]
    except (EOFError, zlib.error):
        raise CannotUnpack(f"answers with {encoding} that is cut short or damaged") from None
    raise CannotUnpack(f"answers in {encoding}. Send no Accept-Encoding but {ACCEPTED}")


def _gunzip(rest: bytes, most_bytes: int) -> bytes:
    members = []
    for _ in range(MOST_MEMBERS):
        member, rest = _inflate(rest, zlib.MAX_WBITS | 16, most_bytes)
        members.append(member)
        most_bytes -= len(member)
        if not (most_bytes and (rest := rest.lstrip(b"\0"))):  # Zeros may pad a member.
            return b"".join(members)
    raise CannotUnpack(f"answers with gzip in more than {MOST_MEMBERS} parts")


def _inflate(packed: bytes, window_bits: int, most_bytes: int) -> tuple[bytes, bytes]:
    """The content of the first stream, and what follows that stream."""
    stream = zlib.decompressobj(window_bits)
    content = stream.decompress(packed, most_bytes)
    if not stream.eof and len(content) < most_bytes:
        raise EOFError
    return content, stream.unused_data
