"""The guard is tested as a pure function: nothing here connects to, or looks up, any of these addresses."""

import pytest

from extractors.errors import AccessDenied
from extractors.runtime.network import allowed_addresses, is_link_local, refuse_link_local

REFUSED = """
169.254.169.254 169.254.0.1 169.254.170.2 169.254.169.254. 2852039166 0xA9FEA9FE 0251.0376.0251.0376 169.254.43518
0xa9.0xfe.0xa9.0xfe １６９。２５４。１。１
fe80::1 [FE80::1%eth0] febf::1 ::ffff:169.254.169.254 [::ffff:a9fe:a9fe] ::169.254.1.1
64:ff9b::a9fe:a9fe 2002:a9fe:a9fe::1 fd00:ec2::254 fd00:ec2::23 fd20:ce::254 100.100.100.200 168.63.129.16 192.0.0.192
metadata.google.internal METADATA.google.internal. metadata
"""
ALLOWED = (
    "127.0.0.1 ::1 10.0.0.7 169.253.255.255 169.255.0.0 fec0::1 ::ffff:10.0.0.7 example.com metadata.example.com a..b"
)


@pytest.mark.parametrize("host", REFUSED.split())
def test_a_link_local_or_metadata_address_is_known_in_any_spelling(host):
    assert is_link_local(host)


@pytest.mark.parametrize("host", [*ALLOWED.split(), ""])
def test_other_hosts_are_allowed(host):
    assert not is_link_local(host)


def test_one_bad_address_among_those_of_a_name_is_refused():
    with pytest.raises(AccessDenied, match=r"'pumps\.example' is a link-local"):
        refuse_link_local("pumps.example", "10.0.0.7", "169.254.3.4")


def test_an_allowed_host_gives_its_addresses():
    assert allowed_addresses("127.0.0.1") == ["127.0.0.1"]
