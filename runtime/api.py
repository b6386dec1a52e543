"""One call of a controller's HTTP API."""

from typing import Any

import requests


def call_api(session: requests.Session, method: str, url: str, body: Any = None, timeout_s: float = 5.0) -> Any:
    """The JSON answer. A refusal raises `requests.HTTPError`."""
    headers = {"Connection": "close"}  # The controller ends idle connections, perhaps just as one is used again.
    reply = session.request(method, url, json=body, headers=headers, timeout=timeout_s, allow_redirects=False)
    if not reply.ok:
        raise requests.HTTPError(f"{method} {url}: {reply.status_code} {reply.text[:500]}", response=reply)
    return reply.json() if reply.content else None
