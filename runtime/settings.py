"""Settings, shared by every process. Flags win over `MIRRORPLANE_*` variables, and those over the file."""

import ipaddress
import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError

from netmodel.control.settings import ControlSettings
from netmodel.errors import InputError, explain, unknown
from netmodel.formats.documents import check_format, read_document, words
from netmodel.formats.names import names_fabric_file, names_file

PREFIX = "MIRRORPLANE_"
FORMAT = 1
_TOKEN_CHARACTERS = 16

HttpService = Literal["http", "collector"]
Service = Literal[HttpService, "openflow", "restconf"]


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> "Address":
        """From `host:port`, or a bare port on loopback."""
        try:
            parts = urlsplit(f"//127.0.0.1:{text}" if text.isdigit() else f"//{text}")
            if parts.hostname and parts.port is not None and not parts.path:
                return cls(parts.hostname, parts.port)
        except ValueError:
            pass
        shown = repr(text) if re.fullmatch(r"[\w.:/\[\]-]*", text) else "that"  # Anything else may hold a login.
        raise InputError(f"{shown} is not an address; write it as host:port")

    @property
    def loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"

    @property
    def dialled(self) -> "Address":
        """Where a client on this machine finds the listener. One on every interface is also on loopback."""
        return self._replace(host={"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.host, self.host))

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class OcsAddress(NamedTuple):
    driver: str
    address: Address
    name: str = ""
    """Of the OCS, if the setting gives it."""

    @classmethod
    def parse(cls, text: str) -> "OcsAddress":
        """From `[NAME=][DRIVER://]HOST:PORT`."""
        if "@" in text:
            raise InputError("give an OCS's login in ocs_user and ocs_password, not in its address")
        name, _, rest = text.rpartition("=")
        driver, _, address = rest.rpartition("://")
        return cls(driver.lower() or "scpi", Address.parse(address.removesuffix("/")), name)

    def __str__(self) -> str:
        return f"{self.name}=" * bool(self.name) + f"{self.driver}://" * (self.driver != "scpi") + str(self.address)


def _ocs_list(value: Any) -> Any:
    if isinstance(value, Mapping):
        value = [f"{name}={address}" for name, address in value.items()]
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else value


def _ocs_addresses(text: str) -> list[OcsAddress]:
    return [OcsAddress.parse(word) for word in re.sub(r"\s*=\s*", "=", text).replace(",", " ").split() or [text]]


def _token(text: str) -> str:
    """pydantic's own check of a length would repeat the secret in its message."""
    if len(text) < _TOKEN_CHARACTERS or not all("!" <= character <= "~" for character in text):
        raise InputError(f"use at least {_TOKEN_CHARACTERS} ASCII characters, and no spaces")
    return text


Token = Annotated[str, AfterValidator(_token)]
Endpoint = Annotated[str, AfterValidator(lambda text: str(Address.parse(text)))]
OcsList = Annotated[
    str, BeforeValidator(_ocs_list), AfterValidator(lambda text: ",".join(map(str, _ocs_addresses(text))))
]


class Settings(ControlSettings):
    fabric: str | None = Field(
        default=None, description="Fabric name or file. Unset: `paper`, or what the testbed runs"
    )
    openflow: Endpoint = Field(default="127.0.0.1:6653", description="Where the controller listens for switches")
    http: Endpoint = Field(default="127.0.0.1:8080", description="Where the controller serves its dashboard and API")
    ocs: OcsList = Field(default="127.0.0.1:5025", description="Each OCS, as [NAME=][DRIVER://]HOST:PORT")
    ocs_user: str = Field(default="admin", description="The login at an OCS that asks for one")
    ocs_password: str | None = Field(default=None, repr=False, description="Its password")
    ocs_timeout_s: float = Field(default=1.0, gt=0, le=60, description="How long an OCS may take to answer")
    collector: Endpoint = Field(default="127.0.0.1:8008", description="The REST API of the collector, or of sFlow-RT")
    sflow: Endpoint = Field(default="127.0.0.1:6343", description="Where the collector receives sFlow")
    agent: Endpoint | None = Field(
        default=None, description="The agent's ZeroMQ socket. Unset: the controller starts one"
    )
    journal: Path | None = Field(default=None, description="The journal's file. Unset: in the user's state folder")
    record: Path | None = Field(default=None, description="A file to record the run in, for `mirrorplane replay`")

    token: Token | None = Field(default=None, repr=False, description="Bearer token for HTTP listeners")
    flow_writes: bool = Field(default=False, description="Let the `ofctl_rest` routes change flows")
    curve_keys: Path | None = Field(default=None, description="Folder of CURVE keys, from `mirrorplane keys`")
    tls_key: Path | None = Field(default=None, description="The private key of this machine's listeners")
    tls_cert: Path | None = Field(default=None, description="Their certificate")
    tls_ca: Path | None = Field(default=None, description="The authority that signed the switches' certificates")
    http_ca: Path | None = Field(
        default=None, description="The authority that HTTPS servers are checked against. Unset: the usual public ones"
    )
    plain_text: Annotated[tuple[Service, ...], BeforeValidator(words)] = Field(
        default=(), description="Those of http, collector, openflow and restconf that need no TLS beyond loopback"
    )

    def needs_tls(self, service: Service, address: Address) -> bool:
        return not address.loopback and service not in self.plain_text

    def url(self, service: HttpService) -> str:
        address = Address.parse(getattr(self, service))
        return f"{'https' if self.needs_tls(service, address) else 'http'}://{address.dialled}"

    @property
    def ocs_login(self) -> tuple[str, str] | None:
        return None if self.ocs_password is None else (self.ocs_user, self.ocs_password)

    def ocs_addresses(self, names: Collection[str]) -> dict[str, OcsAddress]:
        """For these optical switches: by name, or in order. From one on loopback, they take the ports in turn."""
        given = _ocs_addresses(self.ocs)
        if not names:
            return {}
        if any(one.name for one in given):
            by_name = {one.name.lower(): one for one in given}
            if len(by_name) == len(given) and by_name.keys() == {name.lower() for name in names}:
                return {name: by_name[name.lower()] for name in names}
        elif len(given) == len(names):
            return dict(zip(names, given, strict=True))
        elif len(given) == 1 and (first := given[0].address).loopback and first.port + len(names) <= 2**16:
            return {n: given[0]._replace(address=Address(first.host, first.port + i)) for i, n in enumerate(names)}
        raise InputError(f"the setting ocs must give one address for each of {', '.join(names)}, not {self.ocs}")

    def environment(self) -> dict[str, str]:
        """The variables that give another process these settings."""
        given = self.model_dump(exclude_defaults=True)
        return {PREFIX + k.upper(): ",".join(map(str, v)) if isinstance(v, tuple) else str(v) for k, v in given.items()}


class _File(Settings):
    format: Annotated[int, check_format(FORMAT)] = FORMAT


def _read_file(path: Path) -> dict[str, Any]:
    """The files that it names are found from its own folder, wherever the program was started."""
    values = read_document(path, _File, secret=True).model_dump(exclude_unset=True, exclude={"format"})
    for key, value in values.items():
        if isinstance(value, Path):
            values[key] = path.parent / value.expanduser()
        elif (key == "fabric" and names_fabric_file(value)) or (key in ("router", "planner") and names_file(value)):
            values[key] = str(path.parent / Path(value).expanduser())
    return values


def load_settings(config: Path | None = None, environment: Mapping[str, str] = os.environ, **flags: Any) -> Settings:
    """The settings in force. A flag that is None was not given. `MIRRORPLANE_CONFIG` may name the file."""
    variables = {k.removeprefix(PREFIX).lower(): v for k, v in environment.items() if k.startswith(PREFIX) and v}
    file = variables.pop("config", None)
    for name in variables.keys() - Settings.model_fields.keys():
        raise unknown("variable", PREFIX + name.upper(), (PREFIX + key.upper() for key in Settings.model_fields))
    path = config or (file and Path(file))
    values = _read_file(path) if path else {}
    try:
        return Settings.model_validate(values | variables | {k: v for k, v in flags.items() if v is not None})
    except ValidationError as error:
        raise InputError(f"settings: {explain(error, secret=True)}") from None
