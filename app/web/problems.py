"""Errors, as RFC 9457 problems."""

import logging
from collections.abc import Mapping
from http import HTTPStatus

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from metroline.operations import errors

log = logging.getLogger(__name__)

MEDIA_TYPE = "application/problem+json"
_STATUSES = {
    errors.InvalidInput: 400,
    errors.Forbidden: 403,
    errors.NotFound: 404,
    errors.Conflict: 409,
    errors.Busy: 429,
    errors.Unavailable: 503,
    errors.InDoubt: 503,
}


class Details(msgspec.Struct):
    type: str
    title: str
    status: int
    detail: str


class HttpProblem(Exception):
    def __init__(self, status: int, detail: str, headers: Mapping[str, str] = {}) -> None:
        super().__init__(detail)
        self.status = status
        self.headers = headers

    def response(self) -> web.Response:
        detail = str(self).encode(errors="backslashreplace").decode()
        body = Details("about:blank", HTTPStatus(self.status).phrase, self.status, detail)
        return web.Response(
            status=self.status,
            body=msgspec.json.encode(body),
            content_type=MEDIA_TYPE,
            headers=self.headers,
        )


@web.middleware
async def as_problems(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except HttpProblem as problem:
        return problem.response()
    except errors.OperationError as error:
        headers = {"Retry-After": "5"} if isinstance(error, errors.Busy) else {}
        return HttpProblem(_STATUSES[type(error)], str(error), headers).response()
    except web.HTTPError as error:
        allowed = {"Allow": error.headers["Allow"]} if "Allow" in error.headers else {}
        detail = f"There is no {request.method} {request.path}. See /api/openapi.json."
        return HttpProblem(error.status, detail, allowed).response()
    except ConnectionError:
        return HttpProblem(400, "The request was cut short.").response()
    except Exception:
        log.exception("%s %s failed", request.method, request.path)
        return HttpProblem(500, "The worker failed. Its log has the details.").response()
