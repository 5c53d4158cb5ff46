"""A PostgreSQL server of the tests' own."""

import os
import shutil
import uuid
from contextlib import contextmanager
from pathlib import Path

import psycopg

from .machine import free_port, need_program, run, short_folder


def _programs():
    # Debian keeps the server's programs off PATH.
    found = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    return Path(found[-1] if found else need_program("initdb", "postgresql")).resolve().parent


class Postgres:
    def __init__(self):
        self._programs = _programs()
        self._user = "nobody" if os.geteuid() == 0 else None  # It refuses to run as root.
        self._folder = short_folder()
        self._password = uuid.uuid4().hex
        self.port = free_port()
        (self._folder / "password").write_text(self._password)
        if self._user:
            shutil.chown(self._folder, self._user)
        self._run("initdb", "--no-sync", "-U", "slots", "-Ascram-sha-256", "--pwfile=password")

    def url(self, database="postgres"):
        return f"postgresql://slots:{self._password}@127.0.0.1:{self.port}/{database}"

    def start(self):
        options = f"-h 127.0.0.1 -p {self.port} -k {self._folder} -c fsync=off"
        self._run("pg_ctl", "start", "--wait", "--log=log", "--options", options)
        return self

    def stop(self):
        self._run("pg_ctl", "stop", "--wait", "--mode=immediate")

    def remove(self):
        if (self._folder / "data/postmaster.pid").exists():
            self.stop()
        shutil.rmtree(self._folder)

    @contextmanager
    def database(self, encoding="UTF8"):
        """The URL of a new, empty database."""
        name = f"test_{uuid.uuid4().hex}"
        self._execute(f"CREATE DATABASE {name} ENCODING '{encoding}' TEMPLATE template0")
        yield self.url(name)
        self._execute(f"DROP DATABASE {name} WITH (FORCE)")

    def _execute(self, statement):
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(statement)

    def _run(self, program, *words):
        variables = {"PATH": os.environ["PATH"], "PGDATA": str(self._folder / "data")}
        run(self._programs / program, *words, user=self._user, cwd=self._folder, env=variables)
