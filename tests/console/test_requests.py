"""Who may do what, and what the console makes of bad requests."""

import csv
import io
import re
import ssl
import subprocess
import sys

import httpx
import pytest
import trustme

from flawline import FlawlineError
from flawline.v1.results_pb2 import Result
from flawline_services.access import Role, Tokens
from flawline_services.console import running_console
from flawline_services.index.queries import Batch
from flawline_services.labels import Labels
from flawline_services.plant.servers import Console
from tests.helpers import wait_for

PAGES = ["/", "/quality", "/search", "/review", "/review?queue=rejects", "/review?queue=labels", "/models"]
PAGES += ["/complaints", "/complaints?serial=x", "/storage", "/quality/yield.csv", "/search.csv", "/sign-in"]
BOX = {"label": "pit", "points": [[10, 10], [40, 10], [40, 30], [10, 30]]}


def bearer(console, role, lines=()):
    return {"authorization": f"Bearer {Tokens(console.backends.store).create(str(role), role, lines)}"}


def test_every_page_answers_empty_and_with_every_kind_of_part(open_console, good, bad):
    console = open_console()
    assert {page: console.http.get(page).status_code for page in PAGES} == dict.fromkeys(PAGES, 200)
    parts = [console.inspect(str(n), image) for n, image in enumerate([good, bad, bad[:4000], b"text", b""])]
    parts.append(console.inspect("both", good, bad, line="b"))
    pages = PAGES + [console.of(part) + page for part in parts for page in ("", "/review", "/complaint")]
    assert {page: console.http.get(page).status_code for page in pages} == dict.fromkeys(pages, 200)
    assert "truncated" in console.http.get(f"{console.of(parts[2])}/views/0/tiles/0/0/0").text
    assert [console.http.get(f"{console.of(parts[-1])}/views/{n}/original").content for n in (0, 1)] == [bad, good]


def test_roles_and_lines_limit_what_a_token_sees_and_does(open_console, good, bad):
    console = open_console("console: {listen: 127.0.0.1:0, require_tokens: true}\n")
    own, other, http = console.inspect("own", bad), console.inspect("own-but-not", bad, bad, line="b"), console.http
    assert {http.get(page).status_code for page in [*PAGES[:-1], f"{console.of(own)}/views/0/preview"]} == {401}
    assert http.post("/sign-in", data={"name": "ann"}).status_code == 401

    def statuses(headers):
        return [
            http.post(f"{console.of(own)}/review", json={"verdict": "NG"}, headers=headers).status_code,
            http.post(f"{console.of(own)}/pin", data={"reason": "returned"}, headers=headers).status_code,
            http.post("/models/rollback?product=flange", data={"live": own.model}, headers=headers).status_code,
        ]

    limited = bearer(console, Role.ENGINEER, ["a"])
    assert statuses(bearer(console, Role.VIEWER)) == [403, 403, 403]
    assert statuses(bearer(console, Role.OPERATOR)) == statuses(limited) == [204, 403, 403]
    assert statuses(bearer(console, Role.ENGINEER)) == [204, 303, 400]  # there is no earlier model
    assert [note.by for note in console.backends.notes.on_parts([own.result_id])] == ["operator", *["engineer"] * 3]

    for page in [*PAGES, "/?line=b", "/search?line=b", "/search?serial=own-b", "/review?queue=rejects&line=b"]:
        assert "own-but-not" not in http.get(page, headers=limited).text
    for page in ("", "/review", "/complaint/replay", "/views/0/original", "/views/0/tiles/0/0/0"):
        assert http.get(console.of(other) + page, headers=limited).status_code == 404
    assert http.get("/quality/yield.csv", headers=limited).text.splitlines()[1].split(",")[2] == "1"


def test_a_name_does_until_there_is_a_token_and_a_revoked_token_signs_out(open_console, bad):
    console = open_console()
    http, review = console.http, f"{console.of(console.inspect('SN1', bad))}/review"
    assert http.post(review, json={"verdict": "NG"}).status_code == 401
    assert http.post("/sign-in", data={"name": "ann", "onward": "//localhost/"}).headers["location"] == "/"
    assert http.post(review, json={"verdict": "NG"}).status_code == 204
    token = (tokens := Tokens(console.backends.store)).create("bob", Role.OPERATOR)
    assert http.post(review, json={"verdict": "NG"}).status_code == 401
    cookie = http.post("/sign-in", data={"token": f" {token}\n"}).headers["set-cookie"]
    assert "HttpOnly" in cookie
    assert token not in cookie
    assert http.post(review, json={"verdict": "NG"}).status_code == 204
    tokens.revoke("bob")
    wait_for(lambda: "Sign out" not in http.get("/").text)


def test_foreign_and_oversized_requests_are_refused(open_console):
    http = open_console().http
    for host, status in (("localhost:1", 200), ("[::1]", 200), ("shop.test", 403), ("127.0.0.1.shop.test", 403)):
        assert http.get("/", headers={"host": host}).status_code == status
    for origin in ("http://shop.test", "http://127.0.0.1:1", "null"):
        assert http.post("/sign-in", data={"name": "ann"}, headers={"origin": origin}).status_code == 403
    assert httpx.post(http.base_url.join("/sign-in"), data={"name": "ann"}, trust_env=False).status_code == 403
    assert http.get("/board", headers={"sec-fetch-site": "cross-site", "sec-fetch-dest": "image"}).status_code == 403
    assert http.post("/sign-in", content=b"x" * (2**20 + 1)).status_code == 413
    assert http.get("/search", params={"serial": "x" * 9000}).status_code == 414
    assert "default-src 'none'" in http.get("/nowhere").headers["content-security-policy"]


def test_bad_input_gets_its_cause_and_changes_nothing(open_console, good):
    console = open_console()
    part, http = console.inspect("SN1", good), console.http
    for page, cause in {
        "/search?since=yesterday": "since:",
        "/search?since=9999-01-01": "between the years",
        "/search?verdict=fine": "verdict:",
        f"/search?before={10**30}": "before:",
        "/quality?since=2027-02-01&until=2027-01-01": "ends before",
        "/quality?until=2999-01-01&since=1999-01-01": "at most 366 days",
        "/quality?shift=night": "no shift",
        "/models/gate?product=flange&version=1": "not been through the gate",
        f"{console.of(part)}/views/0/tiles/0/1/0": "no such picture",
        f"{console.of(part)}/views/0/pixels/288/0": "no such picture",
        "/parts/%00": "no such part",
    }.items():
        answer = http.get(page)
        assert (answer.status_code in (400, 404), cause in answer.text) == (True, True), (page, answer.text)

    http.post("/sign-in", data={"name": "ann"})
    for change, cause in (
        ({"reason": " "}, "needs a reason"),
        ({"labels": {0: []}}, "learnt as a good one"),
        ({"labels": {1: [BOX]}}, "only 1 view"),
        ({"labels": {0: [BOX | {"label": "anomaly"}]}}, "name of its defect"),
        ({"labels": {0: [BOX | {"points": [[x + 900, y] for x, y in BOX["points"]]}]}}, "refused"),
    ):
        assert cause in http.post(f"{console.of(part)}/review", json={"verdict": "NG", "reason": "r"} | change).text
    assert console.backends.notes.on_parts([part.result_id]) == Labels(console.backends.store, "flange").current() == []


def test_the_yield_has_the_limits_of_a_p_chart_in_the_plants_own_hours(open_console):
    console = open_console("shifts: {time_zone: Asia/Kolkata, starts: {day: 06:00, night: 18:00}}\n")
    midnight, results = 1_700_000_000 // 86400 * 86400 - 19800, []
    for hour, seen, rejected in ((0, 1, 0), (6, 400, 8), (7, 100, 14), (18, 50, 50)):
        at = {"seconds": midnight + 3600 * hour + 5}
        results += [Result(line="a", lot="L1", verdict=2 if n < rejected else 1, decided_at=at) for n in range(seen)]
    for number, result in enumerate(results):
        result.result_id = result.part_id = str(number)
    console.backends.index.record("a", Batch(results))
    query = "since=2023-11-14T00:00&until=2023-11-16T00:00&shift=day"
    rows = list(
        csv.DictReader(io.StringIO(console.http.get(f"/quality/yield.csv?{query}").content.decode("utf-8-sig")))
    )
    assert [(row["since"][11:], row["seen"], row["yield"]) for row in rows] == [
        ("06:00:00+05:30", "400", "0.98"),
        ("07:00:00+05:30", "100", "0.86"),
    ]
    limits = [float(row[column]) for row in rows for column in ("lower_limit", "centre", "upper_limit")]
    assert limits == pytest.approx([0.9252, 0.956, 0.9868, 0.8945, 0.956, 1], abs=1e-4)
    assert "1 outside" in console.http.get(f"/quality?{query}").text
    lot = console.http.get("/quality/yield.csv?lot=L1").text.splitlines()[1:]
    assert [row.split(",")[2] for row in lot] == ["1", "400", "100", "50"]


def test_mutual_tls(open_console, tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "server.pem")
    authority.configure_trust(context)
    section = "console: {listen: 127.0.0.1:0, tls: {certificate: server.pem, client_ca: ca.pem}}\n"
    http = open_console(section, verify=context).http
    with pytest.raises(httpx.TransportError):
        http.get("/")
    authority.issue_cert("tablet").configure_cert(context)
    assert "Secure" in http.post("/sign-in", data={"name": "ann"}).headers["set-cookie"]


def test_a_taken_port_stops_a_plant_only_if_it_was_asked_for(open_console):
    first = open_console()
    with running_console(first.plant, first.backends) as url:
        assert url != first.url
        assert httpx.get(f"{url}/healthz", trust_env=False, timeout=60).text == "ok"
    named = first.plant.model_copy(update={"console": Console(listen=first.url.removeprefix("http://"))})
    with pytest.raises(FlawlineError, match="cannot listen"), running_console(named, first.backends):
        pass


def test_starting_a_plant_loads_no_web_library():
    code = "import sys, flawline_services.console; sys.exit(bool({'fastapi', 'uvicorn'} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_lines_page_finds_the_last_rejects_far_back(open_console):
    console = open_console()
    verdicts = {3: 2, 5: 4, 8: 2, 9: 3, 20: 2, 30: 4, 40: 2, 290: 3}
    parts = [Result(result_id=f"id{n}", part_id=f"SN{n}", line="a", verdict=verdicts.get(n, 1)) for n in range(300)]
    console.backends.index.record("a", Batch(parts))
    assert re.findall(r'title="SN(\d+)', console.http.get("/board").text) == ["290", "40", "30", "20", "9", "8"]
