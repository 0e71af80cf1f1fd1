"""Requires the URL's token, and blocks cross-origin requests and external resources."""

import re
import secrets

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

RESPONSE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",  # The browser's disk cache would outlive the app's copies.
}
# Any port, since an SSH tunnel may change it.
_LOOPBACK_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?")
_FORBIDDEN_MESSAGE = "Forbidden. Open the full URL that `eaformer app` printed, which includes its token."


class GuardMiddleware:
    """ASGI middleware around the whole site.

    The token is the first path segment. A cookie would also be sent to every other port of this host.
    """

    def __init__(self, site: ASGIApp, token: str) -> None:
        self.site, self.token = site, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(RESPONSE_HEADERS)
            await send(message)

        if self._is_allowed(scope["path"], Headers(scope=scope)):
            await self.site({**scope, "root_path": f"/{self.token}"}, receive, send_with_headers)
        else:
            await PlainTextResponse(_FORBIDDEN_MESSAGE, 403)(scope, receive, send_with_headers)

    def _is_allowed(self, path: str, headers: Headers) -> bool:
        host = headers.get("host", "")
        if not _LOOPBACK_HOST.fullmatch(host) or headers.get("origin") not in (None, f"http://{host}"):
            return False
        return secrets.compare_digest(path.removeprefix("/").partition("/")[0].encode(), self.token.encode())
