"""Models: versions, gate reports and the shadow's disagreements; promoting and rolling back."""

from typing import Annotated

from fastapi import APIRouter, Form, HTTPException, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from flawline_services.console.visits import Text, Visitor
from flawline_services.shadow import shadow_status

router = APIRouter(prefix="/models")

MOST_DISAGREEMENTS = 12

# A report is made from labels and class names, so it gets no scripts and none of the console's rights.
_SANDBOX = "sandbox; default-src 'none'; style-src 'unsafe-inline'; img-src data:; frame-ancestors 'none'"

Field = Annotated[Text, Form()]


@router.get("")
def models(visit: Visitor, product: Text = "") -> Response:
    site = visit.site
    product = visit.product(product or next(iter(visit.products), ""))
    shadow = shadow_status(site.backends, product)
    notes = [note for note in (shadow.disagreements if shadow else ()) if visit.may_see(note)][:MOST_DISAGREEMENTS]
    parts = {result.result_id: result for result in site.index.find([note.result_id for note in notes])}
    history, versions = site.registry(product).history(), site.versions(product)
    others = [version for version in versions[::-1] if version.model != history[-1].model]
    actions = [move.action for move in history]
    return visit.page(
        "models.html",
        product=product,
        history=history,
        versions={version.model: version for version in versions},
        promotable=[version for version in others if not version.gate or version.gate["passed"]],
        can_roll_back=actions.count("promote") > actions.count("rollback"),
        shadow=shadow,
        disagreements=[(note.disagreement, parts[note.result_id]) for note in notes if note.result_id in parts],
    )


@router.get("/gate")
def gate_report(visit: Visitor, product: Text, version: Text) -> Response:
    registry = visit.site.registry(visit.product(product))
    try:
        return HTMLResponse(
            registry.gate_page(registry.version(version).model), 200, {"content-security-policy": _SANDBOX}
        )
    except KeyError:
        raise HTTPException(404, "That version has not been through the gate.") from None


@router.post("/promote")
def promote(visit: Visitor, product: Text, version: Field, live: Field, why: Field = "") -> Response:
    """`live` is the model that the page showed, so that nobody acts on an old page."""
    by = visit.engineer_of(visit.product(product))
    visit.site.registry(product).promote(version, by, why, expected_live=live)
    return RedirectResponse(visit.link("/models"), 303)


@router.post("/rollback")
def rollback(visit: Visitor, product: Text, live: Field, why: Field = "") -> Response:
    by = visit.engineer_of(visit.product(product))
    visit.site.registry(product).rollback(by, why, expected_live=live)
    return RedirectResponse(visit.link("/models"), 303)
