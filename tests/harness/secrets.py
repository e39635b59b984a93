"""A configuration with a marked secret in each secret setting, and the ways of echoing one."""

import html
import json
from base64 import b64encode
from hashlib import sha256
from urllib.parse import quote, quote_plus

import trustme

#: No escaping changes these, so whatever form a secret leaks in, a search for them finds it.
MARKS = ("Zq7x", "Xk9w")
SPELLINGS = (
    str,
    repr,
    quote_plus,
    html.escape,
    json.dumps,
    lambda text: quote(quote(text, safe="")).replace("%252F", "%252f"),
    lambda text: json.dumps(json.dumps(text).replace("/", "\\/").replace("&", "\\u0026")),
    lambda text: text.replace("/", "&#x2F;").replace('"', "&#34;"),
)


def marked(name):
    return f'{MARKS[0]}{sha256(name.encode()).hexdigest()[:10]}/+ "&ó\\={MARKS[1]}'


def basic(user, password):
    return b64encode(f"{user}:{password}".encode()).decode()


class Planted:
    """`url` is that of a server that stands in for all other systems."""

    def __init__(self, folder, url, database_url="postgresql://plant@127.0.0.1:1/a"):
        self.secrets = []
        self._url = url
        trustme.CA().issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(
            folder / "web.pem"
        )
        in_url = quote(self._new(), safe="")
        sasl = {"servers": "127.0.0.1:1", "security": {"protocol": "SASL_PLAINTEXT"}}
        password = {"username": "u", "password": self._new(), "key-password": self._new()}
        oauth2 = {"mechanism": "OAUTHBEARER", "oauth2": self._oauth2("refused")}
        self.blocks = {
            "services": {
                "basic": self._remote("basic"),
                "bearer": self._remote("bearer"),
                "oauth2": self._remote("oauth2"),
                "refused": self._remote("oauth2", "refused"),
                "proxied": {"url": url, "proxy": self._proxy(), "outage": False},
            },
            "bpms": self._remote("basic") | {"delivery": "direct"},
            "databases": {
                "db": {"url": database_url, "password": self._new(), "outage": False},
                "unused": {"url": f"postgresql://u:{in_url}@127.0.0.1:1/a"},
            },
            "web": {
                "users": [{"name": "ola", "token": self._new(), "role": "operator"}],
                "oidc": {
                    "issuer": f"{url}/issuer",
                    "client-id": "console",
                    "client-secret": self._new(),
                    "viewer": "staff",
                },
                "tls": {"cert-file": "web.pem", "key-password": self._new()},
            },
            "brokers": {
                name: sasl | {"security": sasl["security"] | login}
                for name, login in (("password", password), ("oauth2", oauth2))
            },
        }
        hook = {"listen": "127.0.0.1:1", "token": self._new()}
        hook["users"] = [{"name": "bank", "token": self._new()}]
        hook["hmac"] = {"header": "X-Signature", "secret": self._new()}
        hook["tls"] = {"cert-file": "web.pem", "key-password": self._new()}
        mail = {"url": "smtp://u@127.0.0.1:1", "password": self._new(), "key-password": self._new()}
        self.doors = {
            "sources": {"hook": {"http": hook, "to": "calls", "broker": "main"}},
            "servers": {"mail": mail},
        }
        self.alerts = [{"to": self._new()}]
        self.registry = self._remote("basic")

    def _new(self):
        self.secrets.append(marked(str(len(self.secrets))))
        return self.secrets[-1]

    def _proxy(self):
        return self._url.replace("//", f"//u:{quote(self._new(), safe='')}@")

    def _oauth2(self, path):
        return {"token-url": f"{self._url}/{path}", "client-id": "u", "client-secret": self._new()}

    def _remote(self, login, path="token"):
        block = {"url": self._url, "outage": False, "key-password": self._new()}
        block["headers"] = {"apiKey": self._new()}
        if login == "basic":
            return block | {"username": "u", "password": self._new()}
        return block | (
            {"token": self._new()} if login == "bearer" else {login: self._oauth2(path)}
        )
