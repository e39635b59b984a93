"""The kinds of value that a configuration is made of."""

import re
import ssl
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SecretStr,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    WithJsonSchema,
    WrapValidator,
    model_validator,
)
from yarl import URL

from metroline.config.document import Scalar
from metroline.config.kept_files import to_read
from metroline.config.problems import UnknownKey

MILLISECOND = timedelta(milliseconds=1)
LONGEST_DURATION = timedelta(days=3650)
_MILLISECONDS = {"": 1, "ms": 1, "s": 1000, "m": 60_000, "h": 3_600_000, "d": 86_400_000}
_BYTES = {"": 1, "b": 1, "kb": 1 << 10, "mb": 1 << 20, "kib": 1 << 10, "mib": 1 << 20}
_QUANTITY = re.compile(r"(?P<number>\d+(_\d+)*(?P<fraction>\.\d+)?) *(?P<unit>[a-z]*)")


class Section(BaseModel):
    """A block of the file. Its keys are the fields' names with hyphens."""

    model_config = ConfigDict(
        alias_generator=lambda name: name.replace("_", "-"),
        extra="forbid",
        frozen=True,
        defer_build=True,
        use_attribute_docstrings=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _sort_keys(cls, data: Any) -> Any:
        data = cls.normalize({} if data is None else data)
        if not isinstance(data, dict):
            return data
        fields = {f.alias or name: f for name, f in cls.model_fields.items() if not f.exclude}
        return {
            key: value if key in fields else UnknownKey(list(fields))
            for key, value in data.items()
            # A key with nothing after it counts as left out.
            if value is not None or key not in fields or fields[key].default is None
        }

    @classmethod
    def normalize(cls, data: Any) -> Any:
        """Turn the other accepted ways of writing this block into the plain one."""
        return data


class Secured(Section):
    """A block whose certificates can be renewed on disk."""

    @property
    def pem_files(self) -> dict[str, Path]:
        names = ("ca_file", "cert_file", "key_file")
        return {name: file for name in names if (file := getattr(self, name, None))}

    @cached_property
    def pems(self) -> dict[str, str]:
        """What they held when `tls` was made. A validator asks for both, this one first."""
        try:
            return {
                name: file.read_text("ascii", "ignore") for name, file in self.pem_files.items()
            }
        except OSError as error:
            raise ValueError(f"{error.filename} cannot be read: {error.strerror}.") from None

    @cached_property
    def tls(self) -> ssl.SSLContext | None:
        """None if the block names no file, so that the system's defaults apply."""
        files = self.pem_files
        context = trusting(files.get("ca_file"))
        if cert_file := files.get("cert_file"):
            context = context or ssl.create_default_context()
            password = getattr(self, "key_password", None)
            load_certificate(context, cert_file, files.get("key_file"), password)
        return context


def _quantity(value: object, units: dict[str, int], examples: str) -> int:
    match = _QUANTITY.fullmatch(str(value).strip().lower())
    # "60.000" is sixty or sixty thousand, depending on who typed it.
    if not match or match["unit"] not in units or (match["fraction"] and not match["unit"]):
        raise ValueError(f"must be {examples}.")
    return round(min(float(match["number"]), 1e18) * units[match["unit"]])


def _duration(value: object) -> timedelta:
    examples = "a duration such as 250ms, 30s, 5m, 2h or 7d, or a whole number of milliseconds"
    count = _quantity(value, _MILLISECONDS, examples)
    if count > LONGEST_DURATION // MILLISECOND:
        raise ValueError(f"must be at most {LONGEST_DURATION.days}d.")
    return count * MILLISECOND


def in_words(duration: timedelta) -> str:
    count = duration // MILLISECOND
    unit = next(unit for unit in ("h", "m", "s", "ms") if count % _MILLISECONDS[unit] == 0)
    return f"{count // _MILLISECONDS[unit]}{unit}" if count else "0"


def _not_zero(duration: timedelta) -> timedelta:
    if not duration:
        raise ValueError("must be longer than 0.")
    return duration


def _size(value: object) -> int:
    return _quantity(value, _BYTES, "a size such as 512KB or 64MB")


def topic_name(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9._-]{1,249}", text) or text in (".", ".."):
        raise ValueError("must be 1 to 249 of the characters a-z, A-Z, 0-9, '.', '_' and '-'.")
    return text


def _beside_the_file(
    written: object, as_path: ValidatorFunctionWrapHandler, info: ValidationInfo
) -> Path:
    assert info.context is not None
    own = written.folder if isinstance(written, Scalar) else None
    return Path(own or info.context["folder"], as_path(written).expanduser())


def _existing(path: Path) -> Path:
    if not to_read(path).is_file():
        raise ValueError(f"there is no file {path}. Paths are relative to the file that has them.")
    return path


def trusting(ca_file: Path | None) -> ssl.SSLContext | None:
    try:
        return ssl.create_default_context(cafile=ca_file) if ca_file else None
    except OSError:
        raise ValueError("the ca-file cannot be loaded. It must be a PEM file.") from None


def load_certificate(
    context: ssl.SSLContext, cert_file: Path, key_file: Path | None, password: SecretStr | None
) -> None:
    """OpenSSL's own errors do not say which file they mean."""
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cert_file)
    except OSError:
        raise ValueError("the cert-file holds no certificate. It must be a PEM file.") from None
    try:
        # With no password at all, OpenSSL would ask for one at the terminal.
        context.load_cert_chain(
            cert_file, key_file, password.get_secret_value() if password else ""
        )
    except OSError as error:
        if getattr(error, "reason", None) in ("KEY_VALUES_MISMATCH", "NO_CERTIFICATE_ASSIGNED"):
            raise ValueError("the key does not belong to the cert-file. Check key-file.") from None
        where = "the key-file" if key_file else "there is no key-file, and the cert-file"
        raise ValueError(
            f"{where} holds no key that can be read. It must be PEM, and an encrypted key needs "
            "its key-password."
        ) from None


def _encoding(name: str) -> str:
    try:
        "a".encode(name)
    except LookupError:
        raise ValueError("must be an encoding such as utf-8, windows-1250 or utf-16.") from None
    return name


def parse_http_url(text: str) -> URL:
    try:
        url = URL(text)
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise ValueError("must be an address that starts with http:// or https://.")
    return url


def _http_url(text: str) -> str:
    url = parse_http_url(text)
    if url.user or url.password or url.query or url.fragment:
        raise ValueError("must not hold a user, a password, a ? or a #.")
    return str(url).rstrip("/")


def _lowercase(value: object) -> object:
    return value.lower() if isinstance(value, str) else value


def _uppercase(value: object) -> object:
    return value.upper() if isinstance(value, str) else value


def _switch(value: object) -> object:
    word = str(value).lower()
    if word in ("true", "yes", "on"):
        return "active"
    return "inactive" if word in ("false", "no", "off") else word


def not_null(advice: str) -> BeforeValidator:
    """For a key whose null would be meant as something else than leaving it out."""

    def refuse(value: object) -> object:
        if value is None:
            raise ValueError(f"is null. {advice}")
        return value

    return BeforeValidator(refuse)


AnyCase = BeforeValidator(_lowercase)
Uppercase = BeforeValidator(_uppercase)
#: For `active` and `inactive`, which may be written as true and false.
Switch = BeforeValidator(_switch)
OneOrMore = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
Text = Annotated[str, Field(min_length=1)]
#: What Kafka allows for a topic.
Name = Annotated[str, AfterValidator(topic_name)]
Duration = Annotated[timedelta, BeforeValidator(_duration), WithJsonSchema({"format": "duration"})]
Timeout = Annotated[Duration, AfterValidator(_not_zero)]
Size = Annotated[int, BeforeValidator(_size), WithJsonSchema({"format": "size"})]
Folder = Annotated[Path, WrapValidator(_beside_the_file)]
File = Annotated[Path, WrapValidator(_beside_the_file), AfterValidator(_existing)]
Encoding = Annotated[str, AfterValidator(_encoding)]
HttpUrl = Annotated[str, AfterValidator(_http_url)]
