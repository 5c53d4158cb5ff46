"""A shared site with users, on a `Bench` or on a real `Site`."""

from jupyter_slots.client import Client


def share(admin, url, **sections):
    """Apply a site, written as in a site file, and give a client for each of its users."""
    admin.apply(sections)
    return {name: client_for(admin, url, name) for name in sections.get("users", ())}


def client_for(admin, url, user, **options):
    keypair = admin.create_keypair(user, **options)
    return Client(url, keypair.access_key, keypair.secret_key)


def variables_for(admin, url, user):
    """For a process of this user's, such as their Jupyter server."""
    keypair = admin.create_keypair(user)
    return {
        "JUPYTER_SLOTS_URL": url,
        "JUPYTER_SLOTS_ACCESS_KEY": keypair.access_key,
        "JUPYTER_SLOTS_SECRET_KEY": keypair.secret_key,
    }
