"""Whether a token is the issuer's and meant for us, and whom it names."""

from typing import Any, NamedTuple

from joserfc import jwt
from joserfc.errors import ClaimError, ExpiredTokenError, InvalidKeyIdError, JoseError
from joserfc.jws import JWSRegistry

from metroline.config.web import Oidc
from metroline.core.errors import Failure
from metroline.core.printable import printable
from metroline.web.sign_on.issuer import OidcIssuer, Published

#: How far the issuer's clock may differ from ours.
LEEWAY_SECONDS = 30
MOST_NAME_CHARACTERS = 100
#: Only those with a public key.
_ALGORITHMS = [f"{kind}{bits}" for kind in ("RS", "PS", "ES") for bits in (256, 384, 512)]
_SIGNATURES = JWSRegistry(algorithms=[*_ALGORITHMS, "EdDSA", "Ed25519"], strict_check_header=False)
_NOT_SIGNED = "it is not signed with a key of the issuer"


class BadToken(Failure):
    pass


class Person(NamedTuple):
    name: str
    subject: str
    #: Only those that have a role.
    groups: list[str]
    #: When the token ends, in seconds since 1970.
    until: float
    #: The issuer has left the groups out, because there are too many.
    has_overage: bool
    is_id_token: bool

    def why_no_role(self, settings: Oidc) -> str:
        if self.has_overage:
            return (
                "the issuer has left the groups out of the token, as the user has too many. Have "
                "it send only the groups that are assigned to this application, or use app roles "
                "with `roles-claim: roles`"
            )
        return f"the token's claim {settings.roles_claim} names no group that has a role"


async def person_in(token: str, issuer: OidcIssuer, **wanted: str) -> Person:
    """`wanted` are claims that it must have. Raises BadToken, or the issuer's Failure."""
    try:
        claims = _verified(token, await issuer.known(), wanted)
    except InvalidKeyIdError:  # The issuer may have a new key.
        try:
            claims = _verified(token, await issuer.look(), wanted)
        except InvalidKeyIdError:
            raise BadToken(_NOT_SIGNED) from None
    settings = issuer.settings
    if "nonce" in wanted and claims.get("azp", settings.client_id) != settings.client_id:
        raise BadToken("it was given to another client")
    name = _at(claims, settings.name_claim)
    name = printable(name if name and isinstance(name, str) else claims["sub"])
    return Person(
        name[:MOST_NAME_CHARACTERS],
        claims["sub"],
        groups_in(claims, settings),
        claims["exp"],
        has_overage=_has_overage(claims, settings.roles_claim),
        is_id_token=_is_id_token(claims),
    )


def _has_overage(claims: dict[str, Any], name: str) -> bool:
    """Entra ID sends a pointer to its Graph API in place of more than 200 groups."""
    elsewhere = claims.get("_claim_names")
    is_pointed_at = isinstance(elsewhere, dict) and name in elsewhere
    return is_pointed_at or (name == "groups" and bool(claims.get("hasgroups")))


def _is_id_token(claims: dict[str, Any]) -> bool:
    """Keycloak and Cognito name the kind. Each ID token of a login here has a nonce."""
    kind = str(claims.get("typ") or claims.get("token_use")).lower()
    if kind in ("id", "bearer", "access"):
        return kind == "id"
    has_scope = "scp" in claims or "scope" in claims  # Some access tokens repeat the nonce.
    return "at_hash" in claims or "c_hash" in claims or ("nonce" in claims and not has_scope)


def groups_in(claims: dict[str, Any], settings: Oidc) -> list[str]:
    found = _at(claims, settings.roles_claim)
    listed = found if isinstance(found, list) else [found]
    return list(dict.fromkeys(one.name for one in settings.all_groups if one.name in listed))


def _verified(token: str, published: Published, wanted: dict[str, str]) -> dict[str, Any]:
    wanted = wanted | {"iss": published.endpoints.issuer}
    rules: dict[str, jwt.ClaimsOption] = {"sub": {"essential": True}, "exp": {"essential": True}}
    rules |= {name: {"essential": True, "value": value} for name, value in wanted.items()}
    try:
        claims = jwt.decode(token, published.keys, registry=_SIGNATURES).claims
        jwt.JWTClaimsRegistry(None, LEEWAY_SECONDS, **rules).validate(claims)
    except InvalidKeyIdError:
        raise
    except ExpiredTokenError:
        raise BadToken("it has expired") from None
    except ClaimError as error:
        if error.claim in ("iss", "aud"):
            raise BadToken(f"its {error.claim} is not {wanted[error.claim]}") from None
        advice = ". Check the clocks" * (error.claim in ("iat", "nbf"))
        raise BadToken(f"its {error.claim} is missing or wrong{advice}") from None
    except (JoseError, ValueError, TypeError):
        raise BadToken(_NOT_SIGNED) from None
    return claims


def _at(claims: dict[str, Any], path: str) -> Any:
    """A claim's own name can have dots too, as a URL does."""
    if path in claims:
        return claims[path]
    first, _, rest = path.partition(".")
    return _at(claims[first], rest) if isinstance(claims.get(first), dict) else None
