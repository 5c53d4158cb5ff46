import socket
import ssl
import threading

import pytest

from jupyter_slots.core import tls
from jupyter_slots.core.errors import InvalidError, UnauthenticatedError


def shake_hands(certificate, context, hostname=None):
    ours, theirs = socket.socketpair()
    served = []
    server = threading.Thread(
        target=lambda: served.append(certificate.server_context().wrap_socket(theirs, True))
    )
    server.start()
    connection = context.wrap_socket(ours, server_hostname=hostname)
    server.join()
    served[0].close()
    return connection


def test_a_certificate_is_kept_when_the_hosts_change(tmp_path):
    first = tls.ensure_certificate(tmp_path / "tls", ["gpu-01"]).fingerprint
    assert tls.ensure_certificate(tmp_path / "tls", ["gpu-02"]).fingerprint == first
    assert (tmp_path / "tls" / "key.pem").stat().st_mode & 0o077 == 0


def test_only_the_pinned_certificate_is_accepted(tmp_path):
    ours, other = (tls.ensure_certificate(tmp_path / name) for name in "ab")
    with shake_hands(ours, tls.pinning_context()) as connection:
        tls.check_fingerprint(connection, ours.fingerprint.upper(), "The manager")
        with pytest.raises(UnauthenticatedError, match="The manager showed"):
            tls.check_fingerprint(connection, other.fingerprint, "The manager")


@pytest.mark.parametrize("host", ["gpu-01.lab.org", "10.1.2.3", "localhost"])
def test_a_client_may_trust_the_certificate_file_instead(tmp_path, host):
    certificate = tls.ensure_certificate(tmp_path, ["gpu-01.lab.org", "10.1.2.3"])
    context = ssl.create_default_context(cafile=certificate.certfile)
    with shake_hands(certificate, context, host) as connection:
        assert host in dict.fromkeys(name for _, name in connection.getpeercert()["subjectAltName"])


def test_a_damaged_certificate_is_named(tmp_path):
    certificate = tls.ensure_certificate(tmp_path)
    certificate.certfile.write_text("oops")
    with pytest.raises(InvalidError, match=r"certificate\.pem is not a PEM"):
        _ = certificate.fingerprint
    with pytest.raises(InvalidError, match="not a certificate and its key"):
        certificate.server_context()
