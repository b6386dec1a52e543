"""The driver for a Polatis switch's RESTCONF interface, as labs' public scripts use it.

It changes one pair at a time. A PUT on their container would replace everyone's circuits.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import requests

from controller.ocs.driver import OcsDriver, OcsError

_JSON = "application/yang-data+json"
_MODULE = "optical-switch"


class RestconfDriver(OcsDriver):
    scheme = "http"

    def identity(self) -> str:
        with self._understood():
            product = self._get("product-information")
            keys = "manufacturer", "model-name", "serial-number", "software-version"
            return ",".join(str(product[key]) for key in keys if key in product) or "RESTCONF"

    def connections(self) -> dict[int, int]:
        with self._understood():
            pairs = self._get("cross-connects", required=True).get("pair", [])
            return self.paired([int(pair["ingress"]) for pair in pairs], [int(pair["egress"]) for pair in pairs])

    def unusable_ports(self) -> set[int]:
        with self._understood():
            ports = self._get("port-config").get("port", [])
            return {int(port["port-id"]) for port in ports if port.get("status", "ENABLED").upper() != "ENABLED"}

    def apply(self, breaking: Mapping[int, int], making: Mapping[int, int]) -> None:
        with self._understood():
            for ingress in breaking:
                self._request("DELETE", f"cross-connects/pair={ingress}", may_lack=True)
            for ingress, egress in making.items():
                body = {f"{_MODULE}:pair": [{"ingress": ingress, "egress": egress}]}
                self._request("PUT", f"cross-connects/pair={ingress}", body)

    def close(self) -> None:
        self._http.close()

    @cached_property
    def _http(self) -> requests.Session:
        http = requests.Session()
        http.trust_env, http.verify = False, self.authority
        http.auth = self.login and (self.login[0].encode(), self.login[1].encode())  # type: ignore[assignment]
        http.headers.update({"Accept": _JSON, "Content-Type": _JSON})
        return http

    def _get(self, node: str, required: bool = False) -> Any:
        """An empty container comes with no body, and firmware may lack the optional ones."""
        reply = self._request("GET", node, may_lack=not required)
        return reply.json()[f"{_MODULE}:{node}"] if reply.status_code == 200 else {}

    def _request(self, method: str, path: str, body: Any = None, may_lack: bool = False) -> requests.Response:
        url = f"{self.scheme}://{self.address}/api/data/{_MODULE}:{path}"
        options = {"json": body, "timeout": self.timeout_s, "allow_redirects": False}
        try:
            reply = self._http.request(method, url, **options)
        except requests.ConnectionError:  # The switch may have hung up while we were idle. Each call can be repeated.
            reply = self._http.request(method, url, **options)
        if reply.status_code == 401:
            raise OcsError(f"the OCS at {self.address} refused the login; set ocs_user and ocs_password")
        if reply.status_code >= 300 and not (may_lack and reply.status_code == 404):
            raise OcsError(f"the OCS refused {method} {path} with status {reply.status_code}: {reply.text!r:.200}")
        return reply

    @contextmanager
    def _understood(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
            raise OcsError(f"the answer from {self.address} is not a Polatis switch's: {error!r:.120}") from None
        except requests.exceptions.SSLError:
            raise OcsError(f"the certificate of the OCS at {self.address} is not trusted; set http_ca") from None
        except OSError as error:
            raise OcsError(f"no answer from the OCS at {self.address}: {type(error).__name__}") from None


class RestconfTlsDriver(RestconfDriver):
    scheme = "https"
