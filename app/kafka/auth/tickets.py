"""One Kerberos ticket for all clients of this process.

librdkafka would run `kinit` for each client, through a shell, and keep its errors to itself.
"""

import os
import shutil
import subprocess
from functools import cache
from tempfile import TemporaryDirectory
from typing import Any

import confluent_kafka as ck

from metroline.config.logins import Kerberos
from metroline.core.errors import Failure
from metroline.core.printable import quoted
from metroline.kafka.auth.credential import RENEW_SECONDS, Credential

#: As librdkafka does. It is also how soon a new keytab is used.
KINIT_SECONDS = 60.0


class Tickets(Credential):
    #: A directory can lock an account whose key is wrong too often.
    longest_pause = 30.0

    def __init__(self, kerberos: Kerberos) -> None:
        super().__init__()
        self._kerberos = kerberos
        self._has_ticket = False
        if kerberos.keytab:  # The user's own tickets are left alone.
            os.environ["KRB5CCNAME"] = f"FILE:{_private_folder().name}/tickets"

    @property
    def is_valid(self) -> bool:
        return self._has_ticket

    def settings(self) -> dict[str, Any]:
        return {
            "sasl.kerberos.service.name": self._kerberos.service_name,
            "sasl.kerberos.min.time.before.relogin": 0,  # It runs no command.
        }

    async def _renew(self) -> float:
        """It blocks only its own thread."""
        principal, keytab = self._kerberos.principal, self._kerberos.keytab
        refusal = keytab and _run("kinit", "-k", "-t", f"FILE:{keytab}", "--", principal)
        self._has_ticket = not _run("klist", "-s")
        if refusal:
            raise Failure(f"kinit gets no ticket for {principal}: {refusal}")
        if not self._has_ticket:
            raise Failure(f"there is no ticket for {principal}. Run kinit, or set keytab")
        return KINIT_SECONDS


def lack_of_kerberos() -> str | None:
    """What has to be installed."""
    try:
        ck.Producer({"builtin.features": "sasl_gssapi", "log_level": 0})
    except ck.KafkaException:
        return (
            "this confluent-kafka has no Kerberos, as PyPI's wheels have none. Use Metroline's "
            f"Dockerfile, or install librdkafka {ck.libversion()[0]} built with libsasl2 and run "
            "`pip install --force-reinstall --no-binary confluent-kafka confluent-kafka=="
            f"{ck.__version__}`. docs/logins.md has the steps"
        )
    if not (shutil.which("kinit") and shutil.which("klist")):
        return "Kerberos needs kinit and klist. Install krb5-user, or krb5-workstation on Red Hat"
    return None


@cache
def _private_folder() -> TemporaryDirectory[str]:
    return TemporaryDirectory(prefix="metroline-kerberos-")


def _run(*command: str) -> str | None:
    """Gives the reason if it fails."""
    try:
        ended = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=RENEW_SECONDS
        )
    except subprocess.TimeoutExpired:
        return f"the KDC does not answer within {RENEW_SECONDS:g} s"
    words = quoted(ended.stderr.decode(errors="replace").removeprefix(f"{command[0]}: "))
    return (words or f"its status is {ended.returncode}") if ended.returncode else None
