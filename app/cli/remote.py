"""What the commands that use a worker's API have in common."""

import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import wraps
from pathlib import Path
from typing import Any

import click

from metroline.cli.options import config_option, json_option
from metroline.cli.output import show_json, show_table
from metroline.core.errors import CommandFailed, UsageError
from metroline.core.printable import printable

DEFAULT_URL = "http://127.0.0.1:6066"
PATIENCE_SECONDS = 120
LOOK_SECONDS = 0.5
PAGE = 500


class _Silence(CommandFailed):
    def __init__(self, text: str, is_after_sending: bool) -> None:
        super().__init__(text)
        self.is_after_sending = is_after_sending


class WorkerApi:
    def __init__(self, url: str | None, config_file: Path | None, as_json: bool) -> None:
        import requests
        from yarl import URL

        self.as_json = as_json
        #: Why some reply was not whole.
        self.shortfall: str | None = None
        #: Where the last list would go on.
        self.next: str | None = None
        self._session = requests.Session()
        self._session.trust_env = False
        ca_file, token = os.environ.get("METROLINE_CA_FILE"), os.environ.get("METROLINE_TOKEN", "")
        if ca_file and not Path(ca_file).is_file():
            raise UsageError(f"METROLINE_CA_FILE: there is no file {ca_file}.")
        if not token.strip().isprintable():
            raise UsageError("METROLINE_TOKEN must be one line.")
        self._session.verify = ca_file or True
        if token.strip():
            self._session.headers["Authorization"] = f"Bearer {token.strip()}".encode()
        url = url or self._url_in(config_file)
        try:
            address = URL(url if "://" in url else f"http://{url}")
            self.url = str(address.with_user(None)).rstrip("/")
        except ValueError:
            raise UsageError(f"--url must be an address such as {DEFAULT_URL}.") from None
        if address.user:
            self._session.auth = (address.user, address.password or "")

    def _url_in(self, config_file: Path | None) -> str:
        from metroline.config.project import WITHOUT_LOGINS, Project
        from metroline.local.running import running_dev

        if not (config_file or Project.default_path().exists()):
            return DEFAULT_URL
        if dev := running_dev(config_file):
            return dev.url
        others = {path: new for path, new in WITHOUT_LOGINS.items() if path[0] != "web"}
        others["web", "oidc"] = None
        web = Project.read(config_file, others)[0].config.web
        if web.tls and self._session.verify is True:
            self._session.verify = str(web.tls.ca_file or web.tls.cert_file)
        return web.address(web.bind, web.port)

    def get(self, path: str, **query: Any) -> Any:
        return self._call("GET", path, params=query)

    def post(self, path: str, body: Mapping[str, Any]) -> Any:
        """Returns only once the action has ended."""
        given = {name: value for name, value in body.items() if value is not None}
        reply = None
        try:
            reply = self._call("POST", path, json=given, headers={"Prefer": "respond-async"})
            if reply.keys() == {"action"} and not body.get("dry-run"):
                click.echo("This is under way, and goes on even if you stop waiting.", err=True)
            while reply.keys() == {"action"}:
                time.sleep(LOOK_SECONDS)
                reply = self.get(f"actions/{reply['action']}")
        except _Silence as silence:
            if body.get("dry-run") or not (reply or silence.is_after_sending):
                raise
            raise CommandFailed(
                f"The worker at {self.url} does not answer, so it is not known whether this was "
                "done. Look at what it was to change before you try again."
            ) from None
        return reply

    def items(self, path: str, limit: int | None = None, **query: Any) -> Iterator[Any]:
        while limit is None or limit > 0:
            page = self.get(path, **query, cursor=self.next, limit=min(limit or PAGE, PAGE))
            yield from page["items"]
            limit = None if limit is None else limit - len(page["items"])
            self.next = page["next"]
            if not self.next:
                return

    def show(
        self, items: list[Any], headings: list[str], rows: Iterable[Sequence[object]], if_empty: str
    ) -> None:
        if self.as_json:
            show_json({"items": items, "next": self.next, "complete": not self.shortfall})
            return
        show_table(headings, rows, if_empty)
        if self.next:
            click.echo(f"These are the first {len(items):,}. For more, raise --limit.", err=True)

    def confirm(self, question: str, yes: bool) -> None:
        if self.shortfall:
            click.echo(f"The count is not complete. {self.shortfall}", err=True)
        try:
            agreed = yes or click.confirm(question, err=True)
        except click.Abort:
            agreed = False
        if not agreed:
            raise CommandFailed("\nNothing was changed. To go ahead without a question, add --yes.")

    def _call(self, method: str, path: str, **options: Any) -> Any:
        import requests
        from urllib3.exceptions import MaxRetryError

        address = f"{self.url}/api/{path}"
        try:
            response = self._session.request(method, address, timeout=PATIENCE_SECONDS, **options)
        except requests.exceptions.SSLError:
            raise CommandFailed(f"{self.url} is not trusted. Set METROLINE_CA_FILE.") from None
        except requests.exceptions.InvalidJSONError:
            raise UsageError("A number must be finite.") from None
        except (OSError, UnicodeError) as error:
            is_unsent = isinstance(error, ValueError) or isinstance(error.args[0], MaxRetryError)
            text = f"No worker answers at {self.url}. Start one, or set --url."
            raise _Silence(text, not is_unsent) from None
        headers, status = response.headers, response.status_code
        if not ("Content-Security-Policy" in headers and "json" in headers.get("Content-Type", "")):
            if status >= 500:
                raise _Silence(f"No worker answers at {self.url}: a proxy says {status}.", True)
            raise CommandFailed(f"{self.url} answers, but not as a worker. Check --url.")
        body = response.json()
        if status == 401 and "Authorization" in self._session.headers:
            detail = printable(str(body.get("detail")))
            raise CommandFailed(f"{self.url} refuses METROLINE_TOKEN. {detail}")
        if status == 401:
            raise CommandFailed(f"{self.url} needs a user's token. Set METROLINE_TOKEN.")
        if not response.ok:
            detail = printable(str(body.get("detail", response.reason)))
            raise UsageError(detail) if status == 400 else CommandFailed(detail)
        if body.get("complete") is False:
            self.shortfall = body.get("reason") or "Some workers or partitions did not answer."
        return body


def remote_command(function: Callable[..., None]) -> Callable[..., None]:
    """Adds the options, and passes a WorkerApi first. An incomplete answer exits with 1."""

    @click.option(
        "--url", envvar="METROLINE_URL", help="Any worker. Default: from the configuration."
    )
    @config_option
    @json_option
    @wraps(function)
    def command(url: str | None, config_file: Path | None, as_json: bool, **options: Any) -> None:
        remote = WorkerApi(url, config_file, as_json)
        function(remote, **options)
        if remote.shortfall:
            raise CommandFailed(f"This is not complete. {remote.shortfall}")

    return command
