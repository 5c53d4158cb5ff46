"""The Python client of the slots API."""

from ..core.errors import SlotsError
from ..core.requests import SessionRequest
from .api import Client

__all__ = ["Client", "SessionRequest", "SlotsError"]
