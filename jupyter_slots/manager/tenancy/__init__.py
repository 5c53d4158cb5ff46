"""Who may ask for what: the site, its keypairs, and what they make of a request."""

from .resolution import Admitted
from .tenancy import Tenancy

__all__ = ["Admitted", "Tenancy"]
