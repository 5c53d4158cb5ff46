"""Self-signed certificates, which clients trust by their fingerprint rather than by a signer."""

import hashlib
import hmac
import ipaddress
import ssl
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from .errors import InvalidError, UnauthenticatedError
from .paths import make_private_dir, write_private

_END = "-----END CERTIFICATE-----"


@dataclass(frozen=True)
class Certificate:
    """A server's certificate and key, as PEM files."""

    certfile: Path
    keyfile: Path

    @property
    def fingerprint(self) -> str:
        """The SHA-256, in hex, of the first certificate in the file."""
        try:
            text = self.certfile.read_text()
            first = text[text.index(ssl.PEM_HEADER) : text.index(_END) + len(_END)]
            return fingerprint_of(ssl.PEM_cert_to_DER_cert(first))
        except (OSError, ValueError) as error:
            raise InvalidError(f"{self.certfile} is not a PEM certificate: {error}") from None

    def server_context(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.minimum_version = ssl.TLSVersion.TLSv1_2
        try:
            context.load_cert_chain(self.certfile, self.keyfile)
        except OSError as error:
            raise InvalidError(
                f"{self.certfile} and {self.keyfile} are not a certificate and its key: {error}"
            ) from None
        return context


def ensure_certificate(folder: Path, hosts: Iterable[str] = ()) -> Certificate:
    """The certificate in `folder`, made if there is none.

    One that exists is kept even if `hosts` have changed, since clients have pinned it.
    """
    found = Certificate(folder / "certificate.pem", folder / "key.pem")
    if not found.certfile.exists():
        make_private_dir(folder)
        certificate, key = _self_sign(["localhost", "127.0.0.1", *hosts])
        write_private(found.keyfile, key)
        write_private(found.certfile, certificate)  # last: it marks the pair complete
    return found


def fingerprint_of(der: bytes) -> str:
    return hashlib.sha256(der).hexdigest()


def pinning_context() -> ssl.SSLContext:
    """A client context that checks nothing: call `check_fingerprint` before sending anything."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    return context


def check_fingerprint(
    connection: ssl.SSLSocket | ssl.SSLObject, fingerprint: str, peer: str
) -> None:
    """Raise unless the other end, which the message calls `peer`, holds the pinned certificate."""
    found = fingerprint_of(connection.getpeercert(binary_form=True) or b"")
    if not hmac.compare_digest(found.encode(), fingerprint.replace(":", "").lower().encode()):
        raise UnauthenticatedError(
            f"{peer} showed a certificate with the fingerprint {found}, where {fingerprint} was "
            "expected. Either its certificate was replaced, or something else answers there."
        )


def _self_sign(hosts: list[str]) -> tuple[bytes, bytes]:
    # Imported here because it is slow to load, and a personal site never needs it.
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    def alternative_name(host: str) -> x509.GeneralName:
        try:
            return x509.IPAddress(ipaddress.ip_address(host))
        except ValueError:
            return x509.DNSName(host.encode("idna").decode())

    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "jupyter-slots")])
    names = [alternative_name(host) for host in dict.fromkeys(hosts) if host]
    now = datetime.now(UTC)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + timedelta(days=3650))
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    unlocked = serialization.NoEncryption()
    return (
        certificate.public_bytes(pem),
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, unlocked),
    )
