"""Where a database is. Its password is never shown."""

import os
import re
from contextlib import suppress
from pathlib import Path

import sqlalchemy as sa

from kernelfleet.kernels.errors import InputError

DEFAULT = "kernelfleet.db"
_SECRET_OPTIONS = ("password", "sslpassword")


def locate(text: str | None = None) -> sa.URL:
    """A path or a URL; else ``KERNELFLEET_DB``; else a file in the current folder."""
    default = os.environ.get("KERNELFLEET_DB") or DEFAULT
    url = _parse(text or default)
    # So that a job can name the head's database without carrying its password.
    with suppress(InputError):
        if not secrets(url) and public_name(_parse(default)) == public_name(url):
            return _parse(default)
    return url


def _parse(text: str) -> sa.URL:
    if "://" not in text:
        if re.search(r"password=|:[^/]*@", text) or text.startswith(("postgres:", "postgresql:")):
            raise InputError("give a PostgreSQL database as postgresql://USER@HOST:PORT/NAME")
        return sa.URL.create("sqlite", database=str(Path(text).expanduser()))
    try:
        url = sa.make_url(text)
    except (sa.exc.ArgumentError, ValueError):
        url = None
    # A bare @ in a password would leave the rest of it in the host's name, and so in messages.
    if url is None or (not url.drivername.startswith("sqlite") and "@" in f"{url.host}{url.database}"):
        raise InputError("the database URL cannot be read; percent-encode any @, / or : in its password") from None
    kind = url.get_backend_name()
    if kind in ("postgres", "postgresql"):
        return url.set(drivername="postgresql+psycopg")
    if kind != "sqlite":
        raise InputError(f"{kind!r} databases are not supported; use a file or postgresql://USER@HOST/NAME")
    return sa.URL.create("sqlite", database=url.database or ":memory:")


def is_file(url: sa.URL) -> bool:
    return url.get_backend_name() == "sqlite"


def secrets(url: sa.URL) -> list[str]:
    return [str(secret) for secret in (url.password, *map(url.query.get, _SECRET_OPTIONS)) if secret]


def public_name(url: sa.URL) -> str:
    """The location with no password in it. `locate` accepts it."""
    if is_file(url):
        return str(url.database)
    bare = sa.URL.create("postgresql", url.username, None, url.host, url.port, url.database, url.query)
    return bare.difference_update_query(_SECRET_OPTIONS).render_as_string()


def outlasting_a_job(text: str | None) -> sa.URL:
    """Like `locate`, for a Ray job, whose folder is deleted when it ends."""
    url = locate(text)
    if is_file(url) and not Path(str(url.database)).is_absolute():
        raise InputError(
            f"{url.database} would be deleted with the job's folder; give --db, or KERNELFLEET_DB on the head, "
            "as a PostgreSQL URL or an absolute path on the head"
        )
    return url
