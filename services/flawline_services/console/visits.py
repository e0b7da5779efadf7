"""One request: who makes it, what they may see and do, and the page that answers it."""

import time
from collections.abc import Iterable, Sequence
from typing import Annotated, Any
from urllib.parse import urlencode

from fastapi import Depends, HTTPException, Request
from fastapi.responses import HTMLResponse, StreamingResponse
from pydantic import AfterValidator, Field

from flawline.files import printable
from flawline.v1.notes_pb2 import Note
from flawline.v1.results_pb2 import Result
from flawline_services.access import Role, User
from flawline_services.console.site import Site
from flawline_services.plant import Line
from flawline_services.spreadsheets import csv_text

Text = Annotated[str, Field(max_length=1000), AfterValidator(lambda text: printable(text.strip()))]
Position = Annotated[int, Field(ge=0, lt=2**62)]

_ANYONE = User("", Role.VIEWER)


class Visit:
    def __init__(self, site: Site, request: Request, user: User | None) -> None:
        self.site, self.request, self.user = site, request, user
        self.viewer, self.now_us = user or _ANYONE, time.time_ns() // 1000

    @property
    def lines(self) -> list[Line]:
        return [line for line in self.site.plant.lines if self.viewer.may(Role.VIEWER, line.name)]

    @property
    def products(self) -> list[str]:
        plant = self.site.plant
        return [product for product in plant.products if self.viewer.may_for_product(Role.VIEWER, plant, product)]

    @property
    def here(self) -> str:
        return self.link()

    def link(self, path: str = "", **changes: object) -> str:
        """To this page or another, with this one's query."""
        query = urlencode({name: value for name, value in ({**self.request.query_params} | changes).items() if value})
        return (path or self.request.scope["raw_path"].decode("latin-1")) + (f"?{query}" if query else "")

    def part(self, result_id: str) -> Result:
        for result in self.site.index.find([printable(result_id)]):
            if self.may_see(result):
                return result
        raise HTTPException(404, "There is no such part.")

    def product(self, name: str) -> str:
        if name not in self.products:
            raise HTTPException(404, "There is no such product.")
        return name

    def may_see(self, record: Result | Note) -> bool:
        return self.viewer.may(Role.VIEWER, record.line)

    def may_review(self, result: Result) -> bool:
        return self.viewer.may(Role.OPERATOR, result.line)

    def may_engineer(self, product: str) -> bool:
        return self.viewer.may_for_product(Role.ENGINEER, self.site.plant, product)

    def signature(self, allowed: bool, needs: str) -> str:
        """The name that a change is recorded under."""
        if not self.user:
            raise HTTPException(401, "Every change names its user, so sign in first.")
        if not allowed:
            raise HTTPException(403, f"That needs {needs}, and {self.user.name} is signed in as {self.user.role}.")
        return self.user.name

    def engineer_of(self, product: str) -> str:
        return self.signature(self.may_engineer(product), f"the role engineer on every line that makes {product}")

    def render(self, template: str, **values: Any) -> str:
        return self.site.templates.get_template(template).render(values, visit=self, site=self.site)

    def page(self, template: str, status: int = 200, **values: Any) -> HTMLResponse:
        return HTMLResponse(self.render(template, status=status, **values), status)


def spreadsheet(name: str, rows: Iterable[Sequence[object]]) -> StreamingResponse:
    def content() -> Iterable[str]:
        yield "\N{BYTE ORDER MARK}"  # or Excel takes it for the machine's own encoding
        yield from csv_text(rows)

    return StreamingResponse(content(), 200, {"content-disposition": f'attachment; filename="{name}.csv"'}, "text/csv")


def _visit(request: Request) -> Visit:
    site: Site = request.app.state.site
    request.state.visit = visit = Visit(site, request, site.sessions.user_of(request))
    return visit


def _admitted(request: Request) -> Visit:
    visit = _visit(request)
    if visit.site.plant.console.needs_tokens and not visit.user:
        raise HTTPException(401, "Sign in to see this console.")
    return visit


Stranger = Annotated[Visit, Depends(_visit)]
Visitor = Annotated[Visit, Depends(_admitted)]
