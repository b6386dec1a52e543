"""Settings, shared by every process. Flags win over `MIRRORPLANE_*` variables, and those over the file."""

import ipaddress
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, NamedTuple
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, ValidationError

from netmodel.control.settings import ControlSettings
from netmodel.errors import InputError, explain, unknown
from netmodel.fabric.builtin import builtin
from netmodel.formats.documents import check_format, read_document

PREFIX = "MIRRORPLANE_"
FORMAT = 1
_TOKEN_CHARACTERS = 16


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
        raise InputError(f"{text!r} is not an address; write it as host:port")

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


def _token(text: str) -> str:
    """pydantic's own check of a length would repeat the secret in its message."""
    if len(text) < _TOKEN_CHARACTERS or not all("!" <= character <= "~" for character in text):
        raise InputError(f"use at least {_TOKEN_CHARACTERS} ASCII characters, and no spaces")
    return text


Token = Annotated[str, AfterValidator(_token)]
Endpoint = Annotated[str, AfterValidator(lambda text: str(Address.parse(text)))]


class Settings(ControlSettings):
    fabric: str | None = Field(
        default=None, description="Fabric name or file. Unset: `paper`, or what the testbed runs"
    )
    openflow: Endpoint = Field(default="127.0.0.1:6653", description="Where the controller listens for switches")
    http: Endpoint = Field(default="127.0.0.1:8080", description="Where the controller serves its dashboard and API")
    ocs: Endpoint = Field(default="127.0.0.1:5025", description="The OCS's SCPI socket")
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
    tls_key: Path | None = Field(default=None, description="The controller's private key, for OpenFlow over TLS")
    tls_cert: Path | None = Field(default=None, description="The controller's certificate")
    tls_ca: Path | None = Field(default=None, description="The authority that signed the switches' certificates")

    def environment(self) -> dict[str, str]:
        """The variables that give another process these settings."""
        given = self.model_dump(exclude_defaults=True)
        return {PREFIX + k.upper(): ",".join(v) if isinstance(v, tuple) else str(v) for k, v in given.items()}


class _File(Settings):
    format: Annotated[int, check_format(FORMAT)] = FORMAT


def _read_file(path: Path) -> dict[str, Any]:
    """The files that it names are found from its own folder, wherever the program was started."""
    values = read_document(path, _File).model_dump(exclude_unset=True, exclude={"format"})
    for key, value in values.items():
        if isinstance(value, Path):
            values[key] = path.parent / value.expanduser()
        elif (key == "fabric" and not builtin(value)) or (
            key in ("router", "planner") and value.endswith(".safetensors")
        ):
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
        raise InputError(f"settings: {explain(error)}") from None
