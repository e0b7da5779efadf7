"""Opening a plant's index, and bringing its schema up to date."""

import ssl
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Engine, create_engine, event, inspect, make_url, text
from sqlalchemy.exc import ArgumentError, DBAPIError

from flawline.errors import FlawlineError
from flawline_services.index.migrations import REVISION
from flawline_services.index.queries import Index
from flawline_services.plant import Plant
from flawline_services.plant.servers import ClientTls, Database

_MIGRATION_LOCK = 0x666C6177  # any number that all services agree on
_TLS_HINTS = {
    "certificate verify failed": "Its certificate has expired, or its authority's is missing from database.tls.ca.",
    "does not match host name": "Use a host name that the certificate lists.",
    "no encryption": "It takes only TLS. Add database.tls.",
    "client certificate": "Check database.tls.certificate.",
}


def open_index(plant: Plant) -> Index:
    engine = _postgresql(plant.database) if plant.database else _sqlite(plant.data / "index.sqlite")
    index = Index(engine)
    try:
        if _revision(engine) != REVISION:
            _migrate(engine)
    except DBAPIError as error:
        cause = str(error.orig).splitlines()[0]
        hint = next((f". {hint}" for clue, hint in _TLS_HINTS.items() if clue in cause), "")
        raise FlawlineError(f"The index at {index} cannot be opened: {cause}{hint}") from None
    return index


def _sqlite(path: Path) -> Engine:
    path.parent.mkdir(parents=True, exist_ok=True)
    engine = create_engine(URL.create("sqlite", database=str(path)), connect_args={"timeout": 30}, max_overflow=64)

    @event.listens_for(engine, "connect")
    def let_readers_and_the_writer_overlap(connection: Any, _: object) -> None:
        connection.execute("PRAGMA journal_mode=WAL")

    return engine


def _postgresql(settings: Database) -> Engine:
    url = None
    with suppress(ValueError, ArgumentError):
        url = make_url(settings.url).set(drivername="postgresql+psycopg")
    if not url or "@" in f"{url.host}{url.database}":  # a password's tail, which messages would show as the host
        raise FlawlineError("database.url should read postgresql://USER@HOST:PORT/NAME. Give the password as a key.")
    if settings.password:
        url = url.set(password=settings.password.get_secret_value())
    # Without keepalives, a server whose machine has vanished would be waited for until the system gives up, for hours.
    patience = {"connect_timeout": 5, "keepalives_idle": 10, "keepalives_interval": 5, "tcp_user_timeout": 30_000}
    engine = create_engine(url, connect_args=patience, pool_pre_ping=True, hide_parameters=True)

    @event.listens_for(engine, "connect")
    def keep_a_frozen_worker_from_holding_up_all_lines(connection: Any, _: object) -> None:
        connection.execute("SET idle_in_transaction_session_timeout = '30s'")
        connection.commit()

    if settings.tls:
        event.listen(engine, "do_connect", partial(_connect_verified, settings.tls))
    return engine


def _connect_verified(tls: ClientTls, dialect: Any, _: object, arguments: Any, options: dict[str, Any]) -> Any:
    from flawline_services.access.tls import as_pem_files

    with as_pem_files(tls) as files:
        # The libpq that comes with psycopg has an OpenSSL of its own, which does not know this machine's authorities.
        authorities = files.get("ca") or ssl.get_default_verify_paths().cafile or "system"
        options = options | {"sslmode": "verify-full", "sslrootcert": authorities}
        if own := files.get("certificate"):
            options |= {"sslcert": own, "sslkey": own, "sslpassword": files["password"]}
        return dialect.connect(*arguments, **options)


def _revision(engine: Engine) -> str | None:
    """Asked directly, since importing Alembic would slow down every command."""
    with engine.connect() as connection:
        if not inspect(connection).has_table("alembic_version"):
            return None
        revision: str | None = connection.scalar(text("SELECT version_num FROM alembic_version"))
        return revision


def _migrate(engine: Engine) -> None:
    from alembic import command, config, util

    with engine.begin() as connection:
        lock = f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})" if engine.name == "postgresql" else "BEGIN IMMEDIATE"
        connection.execute(text(lock))
        settings = config.Config(attributes={"connection": connection})
        settings.set_main_option("script_location", "flawline_services.index:migrations")
        try:
            command.upgrade(settings, REVISION)
        except util.CommandError:
            raise FlawlineError("The index was written by a later Flawline; upgrade this one.") from None
