"""Where and how the framework listens for switches."""

import logging
import socket
import ssl

from controller.openflow.framework import CONF
from netmodel.errors import InputError
from runtime.settings import Address, Settings
from runtime.tls import advice

log = logging.getLogger(__name__)


def configure(settings: Settings) -> None:
    """Apply the settings, but for what the framework's own flags have set. Its default is every interface."""
    wanted = Address.parse(settings.openflow)
    flagged = CONF.get_location("ofp_listen_host").location.name not in ("opt_default", "set_default")
    host = CONF.ofp_listen_host if flagged else wanted.host
    address = Address(host, CONF.ofp_tcp_listen_port or CONF.ofp_ssl_listen_port or wanted.port)
    # The framework binds in a thread of its own, where a failure would go unseen.
    try:
        family, _, _, _, where = socket.getaddrinfo(*address, type=socket.SOCK_STREAM)[0]
        socket.create_server(where, family=family).close()
    except OSError as error:
        raise InputError(f"cannot listen for switches on {address}: {error}") from None
    options: dict[str, object] = {
        "ofp_listen_host": where[0],
        "ofp_tcp_listen_port": address.port,
        "ofp_ssl_listen_port": address.port,
    }
    options |= {"echo_request_interval": 1.0, "maximum_unreplied_echo_requests": 5}
    for name, value in (options | _tls(settings)).items():
        CONF.set_override(name, value)
    if settings.needs_tls("openflow", address) and not (CONF.ctl_cert and CONF.ca_certs):
        raise InputError(f"OpenFlow on {address} needs TLS: set tls_key, tls_cert and tls_ca{advice('openflow')}")
    log.info("listening for switches on %s%s", address, " with TLS" if CONF.ctl_cert else "")


def _tls(settings: Settings) -> dict[str, str]:
    files = {"ctl_privkey": settings.tls_key, "ctl_cert": settings.tls_cert, "ca_certs": settings.tls_ca}
    if not settings.tls_ca or "openflow" in settings.plain_text:
        return {}
    if not all(files.values()):
        raise InputError("OpenFlow over TLS needs all of tls_key, tls_cert and tls_ca")
    try:
        trial = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=settings.tls_ca)
        trial.load_cert_chain(str(settings.tls_cert), settings.tls_key)
    except OSError as error:
        raise InputError(f"cannot use tls_key, tls_cert and tls_ca: {error}") from None
    return {name: str(path) for name, path in files.items()}
