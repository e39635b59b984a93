"""Which of an issuer's tokens count, and what `check` says of an issuer."""

import asyncio
import socket
import time
from contextlib import closing

import pytest
from joserfc import jwt
from joserfc.jwk import ECKey, OctKey
from pydantic import ValidationError

from metroline.check.issuer import look_at_issuer
from metroline.config.web import Oidc, Web
from metroline.web.sign_on import issuer as module
from metroline.web.sign_on.claims import BadToken, groups_in, person_in

from harness.issuer import LightIssuer, new_key


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(module, "LEAST_SECONDS_BETWEEN", 0.01)
    with closing(LightIssuer()) as server:
        yield server


@pytest.fixture
def names(server):
    """Of the tokens' users, or why each is refused. They are asked about together."""
    issuer = module.OidcIssuer(Oidc.model_validate(server.settings))

    async def name(token):
        try:
            return (await person_in(token, issuer, aud="console")).name
        except BadToken as bad:
            return bad.message

    async def every(tokens):
        return await asyncio.gather(*map(name, tokens))

    with asyncio.Runner() as runner:
        yield lambda *tokens: runner.run(every(tokens))
        runner.run(issuer.close())


def test_only_a_token_of_this_issuer_for_this_client_counts(server, names):
    said = {
        "ola": {},
        "its aud is not console": {"aud": "payroll", "azp": "console"},
        f"its iss is not {server.url}": {"iss": f"{server.url}/other"},
        "it has expired": {"exp": time.time() - 60},
        "its exp is missing or wrong": {"exp": None},
        "its nbf is missing or wrong. Check the clocks": {"nbf": time.time() + 600},
    }
    assert names(*(server.token("ola", **claims) for claims in said.values())) == list(said)
    assert names(server.token("ola", aud=None)) == ["its aud is not console"]


def test_only_the_issuers_signature_counts(server, names):
    kid, (head, claims, _) = server.keys[0].kid, server.token("ola").split(".")
    shared = OctKey.generate_key(256)
    tokens = [
        server.token("ola", new_key()),
        server.token("ola", ECKey.generate_key("P-256", {"kid": kid})),
        jwt.encode({"alg": "HS256", "kid": kid}, {"sub": "ola"}, shared),
        f"eyJhbGciOiJub25lIn0.{claims}.",  # {"alg":"none"}
        f"{head}.{claims}.",
        *("a.b.c", "..", "W10.W10.W10", "MQ.MQ.MQ", "eyJhbGciOltdfQ.e30.e30"),
    ]
    assert set(names(*tokens)) == {"it is not signed with a key of the issuer"}


def test_a_new_key_counts_at_once_and_a_withdrawn_one_no_longer(server, names):
    assert names(old := server.token("ola")) == ["ola"]
    server.keys = [new_key()]
    assert names(*[server.token("wit")] * 50) == ["wit"] * 50
    assert server.looks == 2
    assert "not signed" in names(old)[0]


@pytest.mark.parametrize(
    ("claim", "claims", "groups"),
    [
        ("groups", {"groups": ["a", "b", 1, {}]}, ["a"]),
        ("groups", {"groups": "a"}, ["a"]),
        ("groups", {"groups": "not a"}, []),
        ("groups", {"groups": {"a": False}}, []),
        ("realm_access.roles", {"realm_access": {"roles": ["a"]}}, ["a"]),
        ("realm_access.roles", {"realm_access": ["a"]}, []),
        ("https://bank.example/roles", {"https://bank.example/roles": ["a"]}, ["a"]),
    ],
)
def test_where_groups_are_found(claim, claims, groups):
    block = {"issuer": "https://login.test", "client-id": "c", "client-secret": "s", "viewer": "a"}
    assert groups_in(claims, Oidc.model_validate(block | {"roles-claim": claim})) == groups


def check(settings):
    [finding] = asyncio.run(look_at_issuer(Oidc.model_validate(settings)))
    return f"{finding.level}: {finding.text}"


def test_check_names_what_is_wrong_with_an_issuer(server, monkeypatch):
    settings, url = server.settings, server.url
    for typed in (f"{url}/", f"{url}/.well-known/openid-configuration"):
        assert check(settings | {"issuer": typed}).startswith("ok")
    assert "404, with no OpenID configuration" in check(settings | {"issuer": f"{url}/realms"})
    said = check(settings | {"client-secret": "mistyped"})
    assert "Check client-id and client-secret" in said and "mistyped" not in said
    for description, words in (
        ({"token_endpoint_auth_methods_supported": ["client_secret_post"]}, "ok: "),
        ({"issuer": "https://login.test"}, "calls itself https://login.test"),
        ({"authorization_endpoint": "http://login.test/"}, "which is not HTTPS"),
        ({"jwks_uri": f"{url}/authorize"}, "with no keys"),
    ):
        server.description = description
        assert words in check(settings)
    monkeypatch.setattr(module, "PATIENCE_SECONDS", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"http://127.0.0.1:{silent.getsockname()[1]}"
        assert "did not answer within" in check(settings | {"issuer": address})


@pytest.mark.parametrize(
    ("web", "oidc", "said"),
    [
        ({}, {"issuer": "http://login.test"}, "must start with https://"),
        ({}, {"viewer": []}, "lets nobody in"),
        ({}, {"client-secret": " "}, "must not be empty"),
        ({"auth": "none"}, {}, "has both oidc and `auth: none`"),
    ],
)
def test_a_block_that_cannot_work_is_refused(web, oidc, said):
    block = {"issuer": "https://login.test", "client-id": "c", "client-secret": "s", "viewer": "a"}
    with pytest.raises(ValidationError, match=said):
        Web.model_validate(web | {"oidc": block | oidc})
