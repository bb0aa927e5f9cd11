"""Where the web tools may go: which hosts, and which addresses those may turn out to have."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

_HOST = re.compile(r"(?P<name>\*|(?:\*\.)?[\w-]+(?:\.[\w-]+)*|\[[0-9a-f:.]+\])\.?(?::(?P<port>[0-9]{1,5}))?")
_NAT64 = ip_network("64:ff9b::/96")
_GLOBAL_UNICAST = ip_network("2000::/3")


@dataclass(frozen=True, slots=True)
class WebSettings:
    hosts: Sequence[str] = ()  # each as `host_pattern` gives it
    private_networks: Sequence[str] = ()
    search_url: str | None = None
    search_headers: Mapping[str, str] = field(default_factory=dict)

    def missing_setting(self, tool: str) -> str | None:
        if tool == "web-fetch" and not self.hosts:
            return 'web-fetch may reach no host. List some under web.hosts, or "*" for every public one.'
        if tool == "web-search" and not self.search_url:
            return "web-search has nothing to ask. Set web.search_url to a SearXNG server's /search."
        return None

    def permits(self, address: str, host: str, port: int) -> bool:
        """Whether a host that is allowed may be reached there. A name alone never vouches for a private address."""
        target = _unwrapped(ip_address(address))
        if is_public(target) or any(target in ip_network(network) for network in self.private_networks):
            return True
        names_it = host == address or (host == "localhost" and target.is_loopback)
        return names_it and is_among([each for each in self.hosts if "*" not in each], host, port)


def is_public(address: IPv4Address | IPv6Address) -> bool:
    address = _unwrapped(address)
    if isinstance(address, IPv6Address):
        return address in _GLOBAL_UNICAST and address.is_global and not (address.sixtofour or address.teredo)
    return address.is_global and not address.is_multicast


def is_among(patterns: Sequence[str], host: str, port: int) -> bool:
    """`*.example.org` covers example.org too. A pattern with no port covers every port."""
    for pattern in filter(None, map(_HOST.fullmatch, patterns)):
        name = pattern["name"].strip("[]")
        is_below = name.startswith("*.") and f".{host}".endswith(name[1:])
        if (is_below or name in ("*", host)) and int(pattern["port"] or port) == port:
            return True
    return False


def host_pattern(text: str) -> str:
    """In the form that a URL's host takes. Raises ValueError, which says what it must be."""
    from yarl import URL

    if not (found := _HOST.fullmatch(text.strip().lower())):
        raise ValueError(
            'a host with no scheme or path, such as example.org, "*.example.org" or "localhost:8000"'
        )
    name = found["name"].lstrip("*.")
    wildcard = found["name"].removesuffix(name)
    if name:
        name = URL(f"//{name}").host_subcomponent or name
    return wildcard + name + (f":{found['port']}" if found["port"] else "")


def private_network(text: str) -> str:
    try:
        return str(ip_network(text.strip(), strict=False))
    except ValueError:
        raise ValueError("an address or a network, such as 10.1.2.3 or 10.1.0.0/16") from None


def _unwrapped(address: IPv4Address | IPv6Address) -> IPv4Address | IPv6Address:
    """The IPv4 address that an IPv6 one only carries."""
    if isinstance(address, IPv6Address) and (address.ipv4_mapped or address in _NAT64):
        return IPv4Address(address.packed[-4:])
    return address
