"""Asks an OAuth server for a token, with the client credentials grant."""

import math
import ssl
from base64 import b64encode
from collections.abc import Mapping
from urllib.parse import quote, urlencode

from yarl import URL

from metroline.config.services import OAuth2
from metroline.core.errors import Failure
from metroline.core.printable import quoted
from metroline.core.redaction import Secret, remember
from metroline.http import Caller, Reply, Request


def basic(user: str, password: str) -> str:
    return f"Basic {b64encode(f'{user}:{password}'.encode()).decode()}"


def token_request(
    form: Mapping[str, str | None], client: str, secret: str, is_posted: bool
) -> tuple[dict[str, str], bytes]:
    """The headers and body for a token endpoint. The secret is posted, or in a Basic header."""
    headers = {"Content-Type": "application/x-www-form-urlencoded", "Accept": "application/json"}
    if is_posted:
        form = {**form, "client_id": client, "client_secret": secret}
    else:
        headers["Authorization"] = basic(quote(client, safe=""), quote(secret, safe=""))
    return headers, urlencode({name: value for name, value in form.items() if value}).encode()


async def fetch_token(
    oauth2: OAuth2, http: Caller, seconds: float, tls: ssl.SSLContext | None, proxy: str | None
) -> tuple[str, float]:
    """Gives the token and its life in seconds, or raises a Failure."""
    secret, url = oauth2.client_secret.get_secret_value().strip(), URL(oauth2.token_url)
    form = {"grant_type": "client_credentials", "scope": oauth2.scope}
    form |= {"audience": oauth2.audience, "resource": oauth2.resource}
    headers, body = token_request(form, oauth2.client_id, secret, oauth2.client_auth == "post")
    # On a connection of its own, as one that closes while idle would look like a refused login.
    request = Request("POST", url, headers, body, seconds, tls, fresh=True, proxy=proxy)
    token, life = _read(await http.call(request), url.with_query(None), secret)
    remember(("token", id(oauth2)), [Secret(token)])
    return token, life


def _read(reply: Reply, url: URL, secret: str) -> tuple[str, float]:
    from oauthlib.oauth2 import OAuth2Error
    from oauthlib.oauth2.rfc6749.parameters import parse_token_response

    answer = f"{url} answers {reply.status}"
    try:
        token = parse_token_response(reply.body.decode(errors="replace"))
        text, seconds = token["access_token"], float(token.get("expires_in") or math.inf)
        if reply.status == 200 and isinstance(text, str) and text.isprintable() and seconds > 0:
            return text, seconds
    except OAuth2Error as error:
        if error.error != "missing_token":
            words = quoted(f"{error.error} {error.description or ''}", secret)
            raise Failure(f"{answer}: {words}") from None
    except (ValueError, TypeError, LookupError, AttributeError):
        pass  # It is not even shaped like an answer of OAuth.
    advice = "client-id and client-secret" if reply.status in (400, 401, 403) else "token-url"
    raise Failure(f"{answer}, with no token. Check {advice}")
