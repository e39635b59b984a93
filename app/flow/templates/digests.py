"""Filters for base64, SHA-256 and HMAC. Text counts as its bytes in UTF-8."""

import base64
import hashlib
import hmac
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from metroline.flow.templates.fields import NotText, TemplateFailed, defined, kind_of, text_of
from metroline.formats import charsets
from metroline.formats.exact_float import ExactFloat

#: Of a decimal, which is also the limit for those of a schema.
_MOST_DIGITS = 1000
_ALGORITHMS = ("sha1", "sha256", "sha384", "sha512")


def _bytes_of(value: Any, filter: str) -> bytes:
    if isinstance(value, bytes | NotText):
        return bytes(value)
    return text_of(value, f"what {filter} is given").encode(errors="backslashreplace")


def b64encode(value: Any) -> str:
    return base64.b64encode(_bytes_of(value, "b64encode")).decode()


def _from_base64(value: Any) -> bytes:
    """Also as mail and URLs have it: in lines, with - and _, or with no padding."""
    data = b"".join(_bytes_of(value, "b64decode").split()).rstrip(b"=")
    try:
        return base64.b64decode(data + b"=" * (-len(data) % 4), b"-_", validate=True)
    except ValueError:
        raise TemplateFailed("b64decode was given what is not base64") from None


def b64decode(value: Any, encoding: str = "utf-8") -> str:
    decoded = _from_base64(value)
    try:
        return charsets.read(decoded, encoding)
    except (UnicodeError, LookupError):
        raise TemplateFailed(
            f"what b64decode found is not {encoding} text. Name its encoding, as in "
            "b64decode('windows-1250')"
        ) from None


def b64decimal(value: Any, scale: Any = None) -> int | ExactFloat:
    """Kafka Connect's Decimal, or Debezium's VariableScaleDecimal, which has its own scale."""
    if isinstance(value, dict) and value.keys() >= {"scale", "value"}:
        value, scale = value["value"], value["scale"]
    if not isinstance(defined(value), str):  # The digits of a number would pass for base64.
        raise TemplateFailed(
            f"b64decimal was given {kind_of(value)}, and reads base64 text or {{scale, value}}"
        )
    if type(defined(scale)) is not int or abs(scale) > _MOST_DIGITS:
        raise TemplateFailed(
            "b64decimal needs the column's scale, as in b64decimal(2): a whole number of up to "
            f"{_MOST_DIGITS:,}"
        )
    try:  # Only as Connect writes it, since "199" and "NaN" would pass for a looser form.
        data = base64.b64decode(value, validate=True)
    except ValueError:
        raise TemplateFailed(
            "b64decimal was given what is not base64. If the connector has "
            "decimal.handling.mode=string, use `| float` instead"
        ) from None
    if not data:
        raise TemplateFailed("b64decimal was given an empty text, which is no number")
    if abs(unscaled := int.from_bytes(data, signed=True)) >= 10**_MOST_DIGITS:
        raise TemplateFailed(f"b64decimal was given more than {_MOST_DIGITS:,} digits")
    if scale <= 0:
        return int(unscaled * 10**-scale)
    return ExactFloat(f"{Decimal(f'{unscaled}e-{scale}'):f}")  # Arithmetic would round it.


def _form(name: str) -> Callable[[bytes], str]:
    if name not in ("hex", "base64"):
        raise TemplateFailed("the form of a digest must be 'hex' or 'base64'")
    return bytes.hex if name == "hex" else b64encode


def _algorithm(name: str) -> str:
    if name not in _ALGORITHMS:
        raise TemplateFailed(f"the algorithm must be one of {', '.join(_ALGORITHMS)}")
    return name


def sha256(value: Any, form: str = "hex") -> str:
    return _form(form)(hashlib.sha256(_bytes_of(value, "sha256")).digest())


def sign(value: Any, key: Any, algorithm: str = "sha256", form: str = "hex") -> str:
    if not (secret := _bytes_of(key, "hmac, as its key,")):
        raise TemplateFailed("the key of hmac is empty, so anyone could make this signature")
    return _form(form)(hmac.digest(secret, _bytes_of(value, "hmac"), _algorithm(algorithm)))


DIGEST_FILTERS: dict[str, Callable[..., Any]] = {
    "b64encode": b64encode,
    "b64decode": b64decode,
    "b64decimal": b64decimal,
    "sha256": sha256,
    "hmac": sign,
}
#: Each raises a TemplateFailed, so constants can be checked at load.
DIGEST_ARGUMENTS: dict[str, Callable[[Any], Any]] = {"algorithm": _algorithm, "form": _form}
