"""Which of a client's environment variables reach a kernel or a job."""

from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase

_ALLOWED = (
    *(f"{scheme}_proxy" for scheme in ("http", "https", "ftp", "all", "no")),
    *(f"{scheme}_PROXY" for scheme in ("HTTP", "HTTPS", "FTP", "ALL", "NO")),
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
    "PIP_CERT",
    "TZ",
    "JPY_SESSION_NAME",
)
_NEVER = (
    "JUPYTER_SLOTS_*",
    "JUPYTER_TOKEN*",
    "JUPYTER*_TOKEN",
    "JUPYTER*_SECRET",
    "JUPYTER*_PASSWORD",
    "JUPYTER_GATEWAY_HEADERS",
    "JUPYTER_GATEWAY_HTTP_PASS",
    "JUPYTERHUB_CRYPT_KEY",
    "JPY_API_TOKEN",
    "JPY_COOKIE_SECRET",
    "CONFIGPROXY_AUTH_TOKEN",
    # A kernel exits when it cannot find this parent, which no container holds.
    "JPY_PARENT_PID",
)
_LONGEST_NAME, _LONGEST_VALUE = 255, 128 * 1024 - 1


def kernel_variables(
    environ: Mapping[str, str], *, everything: bool, allowed: Iterable[str] = ()
) -> dict[str, str]:
    """The variables to send with a request. Jupyter's tokens and our keys are never among them.

    `everything` is for a host environment on a personal site. Anything else gets proxies,
    certificates and the names in `allowed`, where `*` is a wildcard.
    """
    patterns = (*_ALLOWED, *allowed)
    return {
        name: value
        for name, value in environ.items()
        if (everything or _matches(name, patterns))
        and not _matches(name, _NEVER)
        and _can_travel(name, value)
    }


def _matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def _can_travel(name: str, value: str) -> bool:
    """One stray variable, such as bytes that are not UTF-8, must not stop every kernel."""
    try:
        (name + value).encode()
    except UnicodeError:
        return False
    return 0 < len(name) <= _LONGEST_NAME and len(value) <= _LONGEST_VALUE
