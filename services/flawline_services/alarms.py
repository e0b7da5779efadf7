"""Alarms: notes that stand until their cause is gone."""

import logging
from contextlib import suppress

from flawline.v1.notes_pb2 import Alarm, Note
from flawline_services.backends import Records
from flawline_services.notes import stamp
from flawline_services.store import StoreFullError

log = logging.getLogger(__name__)


def standing_alarms(records: Records) -> list[Note]:
    return [note for note in records.notes.standing("alarm") if note.alarm.message]


class Alarms:
    """For one watcher, which says at every look what it sees. Only changes are recorded."""

    def __init__(self, records: Records) -> None:
        self._records = records
        self._raised = {
            (note.alarm.name, note.line, note.product, note.alarm.camera) for note in standing_alarms(records)
        }

    def set(self, name: str, message: str, *, line: str = "", product: str = "", camera: str = "") -> None:
        """An empty message clears the alarm. While one stands, it keeps the message that raised it."""
        key = name, line, product, camera
        if bool(message) == (key in self._raised):
            return
        note = Note(line=line, product=product, alarm=Alarm(name=name, camera=camera, message=message))
        stamp(note)
        self._records.index.add_notes([note])
        with suppress(StoreFullError):  # which may be the very alarm
            self._records.notes.keep([note])
        self._raised ^= {key}
        where = ", ".join(filter(None, [line, product, camera])) or "the plant"
        if message:
            log.warning("Alarm on %s: %s", where, message)
        else:
            log.info('The alarm "%s" on %s has cleared.', name, where)
