"""Storage: how long pictures are kept, and when the store will be full."""

from fastapi import APIRouter, Response

from flawline_services.alarms import standing_alarms
from flawline_services.console.visits import Visitor
from flawline_services.retention import forecast

router = APIRouter()


@router.get("/storage")
def storage(visit: Visitor) -> Response:
    site = visit.site
    alarms = [note for note in standing_alarms(site.backends) if note.alarm.name.startswith("store")]
    return visit.page(
        "storage.html",
        forecast=forecast(site.plant, site.backends),
        days=site.plant.retention.days,
        alarms=filter(visit.may_see, alarms),
    )
