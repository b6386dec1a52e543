"""TLS for the HTTP listeners, and sessions for their clients."""

import ssl
from typing import TYPE_CHECKING

from netmodel.errors import InputError
from runtime.http_access import check_listener
from runtime.settings import Address, HttpService, Settings

if TYPE_CHECKING:
    import requests


def server_context(settings: Settings, service: HttpService) -> ssl.SSLContext | None:
    """None for plain text. Raises InputError unless the listener is safe."""
    address = Address.parse(getattr(settings, service))
    check_listener(address, settings.token)
    if not settings.needs_tls(service, address):
        return None
    if not settings.tls_key or not settings.tls_cert:
        raise InputError(f"listening on {address} needs TLS: set tls_key and tls_cert{advice(service)}")
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(settings.tls_cert, settings.tls_key, password="")
    except OSError as error:
        raise InputError(f"cannot use tls_key and tls_cert: {error}") from None
    return context


def advice(service: str) -> str:
    return f", which `mirrorplane keys` can make. If the link is protected in another way, set plain_text to {service}"


def client_session(settings: Settings) -> "requests.Session":
    """With the token. It uses no proxy, since none can reach loopback, and none should see the token."""
    import requests

    session = requests.Session()
    session.trust_env, session.verify = False, authority(settings)
    if settings.token:
        session.headers["Authorization"] = f"Bearer {settings.token}"
    return session


def authority(settings: Settings) -> str | bool:
    """As requests takes it."""
    if settings.http_ca and not settings.http_ca.exists():
        raise InputError(f"http_ca: there is no file {settings.http_ca}")
    return str(settings.http_ca) if settings.http_ca else True
