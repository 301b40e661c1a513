"""Which authorities an HTTPS connection trusts."""

import ssl

from yarl import URL


def certificates_for(url: URL | str) -> ssl.SSLContext | bool:
    """Return aiohttp's `ssl` argument for an address.

    It trusts what SSL_CERT_FILE names, or else the system's authorities, which Python misses on macOS.
    """
    if URL(url).scheme != "https":
        return True
    from httpx2 import create_ssl_context

    return create_ssl_context()
