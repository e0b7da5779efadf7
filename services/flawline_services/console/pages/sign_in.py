"""Signing in and out."""

import re
from typing import Annotated

from fastapi import APIRouter, Form, Response
from fastapi.responses import RedirectResponse

from flawline.errors import FlawlineError
from flawline_services.console.visits import Stranger

router = APIRouter()

Field = Annotated[str, Form(max_length=8192)]


@router.get("/sign-in")
def form(visit: Stranger, next: str = "/") -> Response:
    return visit.page("sign_in.html", onward=_own_page(next), problem="")


@router.post("/sign-in")
def sign_in(visit: Stranger, token: Field = "", name: Field = "", onward: Field = "/") -> Response:
    response = RedirectResponse(_own_page(onward), 303)
    try:
        visit.site.sessions.sign_in(response, token, name)
    except FlawlineError as error:
        return visit.page("sign_in.html", 401, onward=_own_page(onward), problem=str(error))
    return response


@router.post("/sign-out")
def sign_out(visit: Stranger) -> Response:
    visit.site.sessions.sign_out(response := RedirectResponse("/", 303))
    return response


def _own_page(link: str) -> str:
    return link if re.fullmatch(r"/(?!/)[\w/%.~+?=&-]*", link, re.ASCII) else "/"
