"""A real MariaDB on loopback, with the empty database `plant`."""

import getpass
import os
import shutil
import subprocess

import pymysql

from metroline.local.process import Child, free_port


class Mariadb:
    def __init__(self, folder):
        server = shutil.which("mariadbd", path=f"{os.environ['PATH']}:/usr/sbin")
        assert server, "Install MariaDB: `apt-get install mariadb-server`."
        self.port = free_port()
        self.url = f"mariadb+pymysql://loader:hush@127.0.0.1:{self.port}/plant"
        options = ["--no-defaults", f"--datadir={folder / 'data'}", f"--user={getpass.getuser()}"]
        options += ["--innodb-log-file-size=4M", "--skip-name-resolve"]
        install = ["mariadb-install-db", *options, "--auth-root-authentication-method=normal"]
        subprocess.run([*install, "--skip-test-db"], check=True, capture_output=True)
        options += ["--bind-address=127.0.0.1", f"--port={self.port}", "--socket=socket"]
        self._child = Child("MariaDB", [server, *options], folder / "log")
        self._child.wait_until(self._answers)
        self.execute("CREATE DATABASE plant CHARACTER SET utf8mb4")
        self.execute("GRANT ALL ON plant.* TO loader@'127.0.0.1' IDENTIFIED BY 'hush'")

    def _answers(self):
        try:
            return bool(self.execute("SELECT 1"))
        except pymysql.OperationalError:
            return False

    def execute(self, statement):
        place = {"host": "127.0.0.1", "port": self.port, "ssl_disabled": True}
        with pymysql.connect(**place, user="root", autocommit=True) as own, own.cursor() as cursor:
            cursor.execute(statement)
            return list(cursor.fetchall())

    def close(self):
        self._child.kill()
