"""Opening a plant's index, and bringing its schema up to date."""

from pathlib import Path
from typing import Any

from sqlalchemy import URL, Engine, create_engine, event, inspect, make_url, text
from sqlalchemy.exc import DBAPIError

from flawline.errors import FlawlineError
from flawline_services.index.migrations import REVISION
from flawline_services.index.queries import Index
from flawline_services.plant import Plant
from flawline_services.plant.servers import Database

_MIGRATION_LOCK = 0x666C6177  # any number that all services agree on


def open_index(plant: Plant) -> Index:
    engine = _postgresql(plant.database) if plant.database else _sqlite(plant.data / "index.sqlite")
    index = Index(engine)
    try:
        if _revision(engine) != REVISION:
            _migrate(engine)
    except DBAPIError as error:
        raise FlawlineError(f"The index at {index} cannot be opened: {str(error.orig).splitlines()[0]}") from None
    return index


def _sqlite(path: Path) -> Engine:
    path.parent.mkdir(parents=True, exist_ok=True)
    engine = create_engine(URL.create("sqlite", database=str(path)), connect_args={"timeout": 30}, max_overflow=64)

    @event.listens_for(engine, "connect")
    def let_readers_and_the_writer_overlap(connection: Any, _: object) -> None:
        connection.execute("PRAGMA journal_mode=WAL")

    return engine


def _postgresql(settings: Database) -> Engine:
    try:
        url = make_url(settings.url).set(drivername="postgresql+psycopg")
    except ValueError:
        raise FlawlineError("database.url should read postgresql://USER@HOST:PORT/NAME.") from None
    if settings.password:
        url = url.set(password=settings.password.get_secret_value())
    return create_engine(url, connect_args={"connect_timeout": 5}, pool_pre_ping=True, hide_parameters=True)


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
