"""Clients that several sources share."""
