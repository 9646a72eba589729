"""The addresses that a hosted run may not reach, because a cloud serves its machines' credentials there."""

import socket
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from extractors.errors import AccessDenied, SourceUnavailable, shown

_REFUSED_NETWORKS = tuple(
    map(
        ip_network,
        (
            "169.254.0.0/16",
            "fe80::/10",
            "fd00:ec2::/32",  # AWS
            "fd20:ce::254/128",  # Google Cloud
            "fd00:c1::a9fe:a9fe/128",  # Oracle Cloud
            "192.0.0.192/32",  # Oracle Cloud
            "100.100.100.200/32",  # Alibaba Cloud
            "168.63.129.16/32",  # Azure
        ),
    )
)
_REFUSED_NAMES = ("metadata", "metadata.goog", "metadata.google.internal", "instance-data.ec2.internal")
_ENDS_IN_IPV4 = tuple(map(ip_network, ("::/96", "::ffff:0:0/96", "::ffff:0:0:0/96", "64:ff9b::/96", "64:ff9b:1::/48")))


def is_link_local(host: str) -> bool:
    """Whether `host` spells a link-local or metadata address, in any way that a resolver accepts. Looks nothing up."""
    name = host.strip().strip("[]").partition("%")[0].rstrip(".").lower()
    address = _literal(name)
    if address is None:
        return name in _REFUSED_NAMES
    meanings: list[IPv4Address | IPv6Address | None] = [address]
    if isinstance(address, IPv6Address):
        meanings += [address.sixtofour, address.teredo and address.teredo[1]]
        if any(address in network for network in _ENDS_IN_IPV4):
            meanings.append(IPv4Address(address.packed[-4:]))
    return any(meaning in network for meaning in meanings if meaning for network in _REFUSED_NETWORKS)


def refuse_link_local(host: str, *addresses: str) -> None:
    """`addresses` are what `host` resolves to."""
    if any(map(is_link_local, (host, *addresses))):
        raise AccessDenied(f"{shown(host)} is a link-local or metadata address, which a hosted run may not reach.")


def allowed_addresses(host: str) -> list[str]:
    """The addresses of `host`, if a hosted run may reach them all. Connect to these, since a name can change."""
    refuse_link_local(host)
    try:
        found = socket.getaddrinfo(host.strip("[]"), None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise SourceUnavailable(f"Cannot find the host {shown(host)}: {error}.") from None
    addresses = list(dict.fromkeys(str(entry[4][0]) for entry in found))
    refuse_link_local(host, *addresses)
    return addresses


def check_host(host: str | None, hosted: bool) -> None:
    """For drivers that make their own connections. Does nothing in a local run."""
    if hosted and host:
        allowed_addresses(host)


def _literal(name: str) -> IPv4Address | IPv6Address | None:
    try:
        # IDNA folds full-width digits and dots; inet_aton knows the octal, hexadecimal and short forms.
        return ip_address(name if ":" in name else socket.inet_aton(name.encode("idna").decode()))
    except (OSError, ValueError):
        return None
