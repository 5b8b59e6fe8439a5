"""A real Postgres server, which listens only on a socket in its own folder."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from urllib.parse import quote
from uuid import uuid4

import psycopg
from tools import program


class PostgresServer:
    def __init__(self, folder):
        self.folder, self.program = folder, program("pg_ctl", "conda-forge's postgresql")
        # Postgres refuses to run as root.
        self.user = "nobody" if os.geteuid() == 0 else None
        if self.user:
            shutil.chown(folder, self.user)
        self._control("initdb", "-o", "--username=postgres --auth=trust --encoding=UTF8 --no-locale --no-sync")

    def start(self):
        self._control("start", "-l", f"{self.folder}/log", "-o", f"-F -h '' -k {self.folder}")

    def stop(self):
        self._control("stop", "-m", "immediate")

    def new_database(self):
        """Return the URL of an empty database."""
        name = f"test_{uuid4().hex}"
        with psycopg.connect(self._url("postgres"), autocommit=True) as connection:
            connection.execute(f"create database {name}")
        return self._url(name)

    def _url(self, database):
        return f"postgresql://postgres@/{database}?host={quote(self.folder)}"

    def _control(self, *words):
        command = [self.program, "--silent", "-D", f"{self.folder}/data", *words]
        subprocess.run(command, user=self.user, cwd=self.folder, check=True, stdout=subprocess.DEVNULL)


@contextmanager
def running_postgres():
    with tempfile.TemporaryDirectory() as folder:
        (server := PostgresServer(folder)).start()
        try:
            yield server
        finally:
            server.stop()
