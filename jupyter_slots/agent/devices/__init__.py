"""Device plugins. These names are what a plugin of your own is written with."""

from .plugin import DevicePlugin, Grant, Host, Inventory, Kernels, Overrun, Reading

__all__ = ["DevicePlugin", "Grant", "Host", "Inventory", "Kernels", "Overrun", "Reading"]
