"""The kernel provisioner of jupyter-slots."""

from .provisioner import SlotsProvisioner

__all__ = ["SlotsProvisioner"]
