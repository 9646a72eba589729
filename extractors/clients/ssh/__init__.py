"""Tunnelling to a server behind an SSH host."""

from extractors.clients.ssh.forwarding import Endpoint, tunnel
from extractors.clients.ssh.login import connect
from extractors.clients.ssh.settings import KEY_DESCRIPTION, KEY_SUFFIXES, SshLogin, TunnelSettings

__all__ = ["KEY_DESCRIPTION", "KEY_SUFFIXES", "Endpoint", "SshLogin", "TunnelSettings", "connect", "tunnel"]
