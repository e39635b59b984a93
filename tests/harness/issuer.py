"""A light OpenID Connect issuer on loopback, which a test can make misbehave."""

import hashlib
import secrets
import threading
import time
from base64 import urlsafe_b64encode
from urllib.parse import unquote, urlencode

from flask import Flask, redirect, request
from joserfc import jwt
from joserfc.jwk import ECKey, KeySet
from werkzeug.serving import make_server

SECRET = "s3cr3t +/%:&"
_FORM = '<form method="post"><label>Username <input name="user"></label></form>'


def new_key():
    return ECKey.generate_key("P-256", auto_kid=True)


class LightIssuer:
    def __init__(self):
        self._grants = {}
        self.keys = [new_key()]
        self.reset()
        app = Flask("issuer")
        app.before_request(lambda: ("", 503) if self.is_down else None)
        app.get("/.well-known/openid-configuration")(self._describe)
        app.get("/keys")(self._keys)
        app.route("/authorize", methods=["GET", "POST"])(self._authorize)
        app.get("/userinfo")(self._user_info)
        app.post("/token")(self._token)
        self._server = make_server("127.0.0.1", 0, app, threaded=True)
        self.url = f"http://127.0.0.1:{self._server.port}"
        self.settings = {"issuer": self.url, "client-id": "console", "client-secret": SECRET}
        self.settings |= {"operator": ["night-shift"], "viewer": "auditors"}
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()

    def reset(self):
        self.groups = {"ola": ["staff", "night-shift"], "wit": ["auditors"], "nina": ["staff"]}
        self.seconds, self.is_down, self.looks, self.renewals = 3600, False, 0, 0
        #: In the place of what its ID tokens, and its description of itself, would say.
        self.claims, self.description = {}, {}
        #: In the place of the fields of its answer to a refresh token.
        self.renewal = {}

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def token(self, user, key=None, **claims):
        """A claim that is None is left out."""
        usual = {"iss": self.url, "aud": "console", "sub": f"id-of-{user}"}
        usual |= {"preferred_username": user, "groups": self.groups[user]}
        claims = usual | {"exp": time.time() + self.seconds} | claims
        key, claims = key or self.keys[-1], {k: v for k, v in claims.items() if v is not None}
        return jwt.encode({"alg": "ES256", "kid": key.kid}, claims, key)

    def _describe(self):
        paths = {"authorization_endpoint": "/authorize", "token_endpoint": "/token"}
        paths |= {"issuer": "", "jwks_uri": "/keys", "userinfo_endpoint": "/userinfo"}
        return {name: self.url + path for name, path in paths.items()} | self.description

    def _keys(self):
        self.looks += 1
        return KeySet(self.keys).as_dict()

    def _authorize(self):
        asked, user = request.args, request.form.get("user")
        user = user or (asked.get("prompt") != "login" and request.cookies.get("known"))
        if not user:
            return _FORM
        self._grants[code := secrets.token_hex()] = user, asked
        answer = {"code": code} if user in self.groups else {"error": "access_denied"}
        reply = redirect(f"{asked['redirect_uri']}?{urlencode(answer | {'state': asked['state']})}")
        reply.set_cookie("known", user)
        return reply

    def _token(self):
        form, login = request.form, request.authorization
        client = [unquote(login.username), unquote(login.password)] if login else []
        if (client or [form["client_id"], form["client_secret"]]) != ["console", SECRET]:
            return {"error": "invalid_client", "error_description": f"not {client}"}, 401
        user, asked = self._grants.pop(form.get("code") or form["refresh_token"], (None, {}))
        if user not in self.groups or (asked and not _is_proven(asked, form)):
            return {"error": "invalid_grant"}, 400
        self.renewals += not asked
        self._grants[refresh := secrets.token_hex()] = user, {}  # Each is good for one use.
        id_token = self.token(user, **{"nonce": asked.get("nonce")} | self.claims)
        answer = {"id_token": id_token, "refresh_token": refresh, "access_token": f"for-{user}"}
        answer |= {"expires_in": self.seconds} | ({} if asked else self.renewal)
        return answer, 400 if "error" in answer else 200

    def _user_info(self):
        user = request.authorization.token.removeprefix("for-")
        if user not in self.groups:
            return {"error": "invalid_token"}, 401
        return {"sub": f"id-of-{user}", "groups": self.groups[user]}


def _is_proven(asked, form):
    digest = urlsafe_b64encode(hashlib.sha256(form["code_verifier"].encode()).digest())
    given = (digest.decode().rstrip("="), form["redirect_uri"])
    return given == (asked["code_challenge"], asked["redirect_uri"])
