"""An authority of one's own, and its certificates for the services and the switches."""

import datetime
import ipaddress
from collections.abc import Sequence
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from netmodel.errors import InputError

_LIFE = datetime.timedelta(days=3650)
_CLOCK_ERROR = datetime.timedelta(days=1)


def write_certificates(folder: Path, names: Sequence[str]) -> None:
    """`names` are those by which the services are reached. The authority's key is not kept, so it can sign no more."""
    alternatives = x509.SubjectAlternativeName([_general_name(name) for name in dict.fromkeys(names)])
    authority = ec.generate_private_key(ec.SECP256R1())
    signing = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
    _write_certificate(folder / "ca.pem", authority, authority, [signing])
    uses: dict[str, list[x509.ExtensionType]] = {
        "server": [x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), alternatives],
        "switch": [x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH])],
    }
    for role, extensions in uses.items():
        key = ec.generate_private_key(ec.SECP256R1())
        _write_certificate(folder / f"{role}.pem", key, authority, extensions)
        plain = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        (folder / f"{role}-key.pem").write_bytes(key.private_bytes(*plain))


def _general_name(name: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(name))
    except ValueError:
        if not name.isascii() or not name.replace("-", "").replace(".", "").replace("_", "").isalnum():
            raise InputError(f"{name!r:.80} is neither a host's name nor an IP address") from None
        return x509.DNSName(name)


def _write_certificate(
    path: Path,
    key: ec.EllipticCurvePrivateKey,
    authority: ec.EllipticCurvePrivateKey,
    extensions: Sequence[x509.ExtensionType],
) -> None:
    def named(role: str) -> x509.Name:
        return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, f"Mirrorplane {role}")])

    now = datetime.datetime.now(datetime.UTC)
    builder = x509.CertificateBuilder(
        named("ca"), named(path.stem), key.public_key(), x509.random_serial_number(), now - _CLOCK_ERROR, now + _LIFE
    )
    builder = builder.add_extension(x509.BasicConstraints(ca=key is authority, path_length=None), critical=True)
    identifiers = (
        x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
        x509.AuthorityKeyIdentifier.from_issuer_public_key(authority.public_key()),
    )
    for extension in (*identifiers, *extensions):
        builder = builder.add_extension(extension, critical=isinstance(extension, x509.KeyUsage))
    path.write_bytes(builder.sign(authority, hashes.SHA256()).public_bytes(serialization.Encoding.PEM))
    path.chmod(0o644)
