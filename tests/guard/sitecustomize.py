"""Keeps the tests, and every Python that they start, from any host but this one."""

import contextlib
import ipaddress
import os
import socket
import sys

LIFTED = "HARKEN_TEST_MAY_DOWNLOAD"  # set for the tests that are marked `downloads`
ENVIRONMENT = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "RAY_USAGE_STATS_ENABLED": "0",  # whose report asks the network which cloud this is
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # so that Ray listens on loopback
    "HF_HUB_DISABLE_TELEMETRY": "1",
    **dict.fromkeys(["no_proxy", "NO_PROXY"], "127.0.0.1,localhost,::1"),
}
_OWN_NAMES = {None, "", "localhost", socket.gethostname()}


def _check(host):
    host = host.decode() if isinstance(host, bytes) else host
    with contextlib.suppress(ValueError):
        address = ipaddress.ip_address(host)
        if address.is_loopback or address.is_unspecified:
            return
    if host not in _OWN_NAMES and not os.environ.get(LIFTED):
        raise PermissionError(f"The tests may reach only loopback, and not {host}.")


def _audit(event, arguments):
    if event in ("socket.getaddrinfo", "socket.gethostbyname"):
        _check(arguments[0])
    elif event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        _check(arguments[1][0])


os.environ.update(ENVIRONMENT)
sys.addaudithook(_audit)
