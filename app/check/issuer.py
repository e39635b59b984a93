"""The check of single sign-on. It logs nobody in."""

from contextlib import suppress

from metroline.config.web import Oidc
from metroline.core.errors import Failure
from metroline.core.findings import Finding
from metroline.web.sign_on.issuer import GrantRefused, OidcIssuer


async def look_at_issuer(settings: Oidc | None) -> list[Finding]:
    if not settings:
        return []
    issuer = OidcIssuer(settings)
    try:
        await issuer.look()
        with suppress(GrantRefused):  # An issuer looks at the client first, and then at the code.
            await issuer.exchange(
                grant_type="authorization_code",
                code="metroline-check",
                redirect_uri="http://localhost/login/callback",
            )
    except Failure as failure:
        return [Finding("problem", f"Single sign-on does not work: {failure.message}.")]
    finally:
        await issuer.close()
    text = f"The issuer {settings.issuer} gives its keys, and does not refuse {settings.client_id}."
    return [Finding("ok", text)]
