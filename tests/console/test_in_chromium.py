"""The console as people use it."""

import csv
import io
from dataclasses import replace

import numpy as np
import pytest
from playwright.sync_api import expect

from flawline.drawn_parts import draw_part
from flawline.geometry import enclosing_box
from flawline.images import decode, encode_jpeg, encode_png
from flawline.modelfile import ModelFile
from flawline.v1.results_pb2 import VERDICT_NG, VERDICT_OK, VERDICT_REVIEW
from flawline.verdicts import Threshold
from flawline_services.access import Role, Tokens
from flawline_services.alarms import Alarms
from flawline_services.complaints import pinned
from flawline_services.labels import Labels
from flawline_services.registry import Registry
from tests.helpers import flanges, wait_for

ALL_FOR_REVIEW = ", ".join(f"{label}: {{review: 0.3, threshold: 1}}" for label in ("pit", "scratch", "stain"))


def with_thresholds(model, path, thresholds):
    file = ModelFile.pack(replace(model.card, thresholds=thresholds), model.file.graph, model.file.weights)
    path.write_bytes(file.content)
    return path


def sign_in(page, field="Your name", text="ann"):
    page.get_by_label(field).fill(text)
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Sign out")).to_be_visible()


def is_up_for_review(page, serial):
    expect(page.locator("#review[data-ready] .subject b")).to_have_text(serial)


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def on_screen(page, x, y):
    """Where the browser has put a pixel of a 288 px frame."""
    shown = page.locator("#viewer image").first.bounding_box()
    return shown["x"] + x * shown["width"] / 288, shown["y"] + y * shown["height"] / 288


def drag(page, start, end):
    page.mouse.move(*on_screen(page, *start))
    page.mouse.down()
    page.mouse.move(*on_screen(page, *end), steps=2)
    page.mouse.up()


def reviews_of(console, result):
    notes = console.backends.notes.on_parts([result.result_id])
    return [(note.by, note.review.verdict, note.review.reason) for note in notes if note.HasField("review")]


def test_the_queue_is_worked_with_two_keys_a_part(open_console, page, good):
    console = open_console(classes=ALL_FOR_REVIEW)
    console.inspect("good", good)
    parts = [console.inspect(f"SN{n}", encode_jpeg(picture)) for n, picture in enumerate(flanges([2, 2, 2]))]
    assert {part.verdict for part in parts} == {VERDICT_REVIEW}
    page.goto(f"{console.url}/review")
    sign_in(page)
    for serial, keys in (("SN0", ["n", "Enter"]), ("SN1", ["s"]), ("SN2", ["o", "2"])):
        is_up_for_review(page, serial)
        expect(page.locator("#good image")).to_be_visible()
        press(page, *keys)
    page.get_by_text("Start again").click()
    is_up_for_review(page, "SN1")
    expect(page.get_by_text("Waiting (1)")).to_be_visible()

    name = "ann (no token)"
    assert [reviews_of(console, part) for part in parts] == [
        [(name, VERDICT_NG, "")],
        [],
        [(name, VERDICT_OK, "Dust or dirt")],
    ]
    labels = {label.part_id: len(label.shapes) for label in Labels(console.backends.store, "flange").current()}
    assert labels == {"SN0": len(parts[0].defects), "SN2": 0}
    assert console.backends.index.find([parts[2].result_id]) == [parts[2]]


def test_drawn_and_corrected_boxes_arrive_as_a_label_at_the_right_pixels(open_console, page, good):
    console = open_console()
    part, labels = console.inspect("SN1", good), Labels(console.backends.store, "flange")
    page.goto(f"{console.of(part)}/review")
    sign_in(page)
    is_up_for_review(page, "SN1")
    press(page, "+")
    drag(page, (170, 150), (120, 100))
    press(page, "c", "f")
    drag(page, (170, 150), (180, 160))  # a corner
    drag(page, (150, 130), (140, 135))  # the whole box
    drag(page, (10, 10), (40, 40))
    press(page, "Delete", "r")
    drag(page, (60, 260), (120, 200))
    page.get_by_label("Class").fill("crack")
    press(page, "Enter", "n", "Enter")
    expect(page.get_by_label("Reason")).to_be_focused()
    page.keyboard.type("under the magnifier\n")
    expect(page.get_by_text("Overridden to")).to_be_visible()

    upright, rotated = labels.current()[0].shapes
    assert (upright.label, upright.kind, rotated.label, rotated.kind) == ("scratch", "box", "crack", "rotated")
    assert upright.xyxy == pytest.approx([110, 105, 170, 165], abs=1)
    cx, cy, *sides, degrees = enclosing_box(rotated.points)
    assert (cx, cy, max(sides), abs(degrees)) == pytest.approx((90, 230, 60 * 2**0.5, 45), abs=1.5)
    assert reviews_of(console, part) == [("ann (no token)", VERDICT_NG, "under the magnifier")]

    page.get_by_role("link", name="Review").last.click()  # and again, which starts from the label
    is_up_for_review(page, "SN1")
    page.mouse.click(*on_screen(page, 140, 135))
    drag(page, (140, 165 + 26 / (on_screen(page, 1, 0)[0] - on_screen(page, 0, 0)[0])), (170, 135 + 30 * 3**0.5))
    press(page, "n", "2")
    expect(page.get_by_text("Overridden to")).to_be_visible()
    turned, kept = labels.current()[0].shapes
    assert enclosing_box(turned.points) == pytest.approx([140, 135, 60, 60, 30], abs=2)
    assert kept.points == pytest.approx(rotated.points)


def test_an_engineer_reads_the_gate_report_promotes_and_rolls_back(open_console, page, other_model_path, good):
    console = open_console()
    first, registry = console.inspect("SN1", good).model, Registry(console.backends.store, "flange")
    report = b"<h1>The gate</h1><script>document.querySelector('h1').textContent = 'ran'</script>"
    candidate = ModelFile.read(other_model_path)
    registry.add_candidate(candidate, first, "", {"passed": True, "reasons": []}, report, "trainer")
    page.goto(f"{console.url}/models")
    page.get_by_role("link", name="Gate report").click()
    expect(page.locator("h1")).to_have_text("The gate")

    token = Tokens(console.backends.store).create("eve", Role.ENGINEER)
    page.goto(f"{console.url}/models")
    sign_in(page, "Your token", token)
    for button, version in (("Promote", 2), ("Roll back", 1)):
        page.get_by_label("Why").fill(f"to {version}")
        page.get_by_role("button", name=button).click()
        expect(page.get_by_text(f"Live: version {version}")).to_be_visible()
    moves = [(move.action, move.model, move.by, move.why) for move in registry.history()[2:]]
    assert moves == [("promote", candidate.hash, "eve", "to 2"), ("rollback", first, "eve", "to 1")]


def test_a_complaint_leads_from_a_serial_to_the_other_escapes(open_console, page, model, tmp_path, good):
    lax = with_thresholds(model, tmp_path / "lax.flawline", dict.fromkeys(model.classes, Threshold(1, 1)))
    console = open_console(model=lax)
    returned, other = (console.inspect(f"top/SN{n}.jpg", encode_jpeg(each)) for n, each in enumerate(flanges([2, 2])))
    assert {returned.verdict, other.verdict, console.inspect("good", good).verdict} == {VERDICT_OK}
    Registry(console.backends.store, "flange").promote(model.file, "eve")

    page.goto(f"{console.url}/sign-in?next=/complaints")
    sign_in(page)
    page.get_by_label("Serial").fill("SN0")
    press(page, "Enter")
    expect(page.locator("#replay .verdict")).to_have_text(["✓OK", "✓OK", "✕NG"])
    expect(page.locator("#viewer .today polygon")).not_to_have_count(0)
    expect(page.get_by_role("status")).to_have_text("Version 2 would stop 1 of 2 that passed.")
    expect(page.locator("#suspects td.name a")).to_have_text([other.part_id])
    with page.expect_download() as download:
        page.get_by_text("Download report").click()
    assert other.part_id in download.value.path().read_text()
    page.get_by_label("Reason").fill("complaint 17")
    page.get_by_role("button", name="Pin").click()
    expect(page.get_by_text("Take the pin back")).to_be_visible()
    assert pinned(console.backends, "flange") == [returned]


def test_the_lines_page_follows_the_line_and_says_when_it_is_stale(open_console, page, good, bad):
    console = open_console()
    page.clock.install()
    page.goto(console.url)
    expect(page.get_by_text("No parts yet")).to_have_count(2)
    console.inspect("SN1", good)
    console.inspect("SN2", bad)
    Alarms(console.backends).set("focus", "The picture is blurred.", line="a", camera="top")
    line = page.locator(".line").first
    expect(line.locator(".alarm")).to_contain_text("The picture is blurred.")
    expect(line.locator(".banner")).to_contain_text("NGSN2")
    expect(line.locator(".run a")).to_have_text(["✕", "✓"])
    wait_for(lambda: line.locator(".latest img").evaluate("picture => picture.naturalWidth"))

    page.context.set_offline(True)
    page.clock.fast_forward(10_000)
    expect(page.locator("#stale")).to_be_visible()
    page.context.set_offline(False)
    expect(page.locator("#stale")).to_be_hidden()


def test_a_16k_frame_of_12_bits_is_shown_down_to_its_pixels(open_console, page):
    strip = np.tile(draw_part(np.random.default_rng(0), 0)[0][100:164], 57)[:, :16384].astype(np.uint16) * 16
    strip[30, 8192] = 4095
    console = open_console()
    part = console.inspect("strip", encode_png(strip), bit_depth=12)
    tiles = []
    page.on("request", lambda request: "/tiles/" in request.url and tiles.append(request.url))
    page.goto(console.of(part))
    expect(page.locator(".scale")).to_contain_text("16384 × 64")  # noqa: RUF001
    page.get_by_role("button", name="1:1").click()
    for _ in range(5):
        page.get_by_role("button", name="Zoom in").click()
    stage = page.locator(".stage").bounding_box()
    x, y = stage["x"] + stage["width"] / 2 + 16, stage["y"] + stage["height"] / 2 - 48
    page.mouse.move(x, y)
    expect(page.locator(".pixel")).to_have_text("x 8192, y 30: level 4095")

    def shown(right):
        return decode(page.screenshot(clip={"x": x + right, "y": y, "width": 1, "height": 1}))[0, 0, 0]

    wait_for(lambda: shown(0) == 255)
    assert abs(int(shown(32)) - strip[30, 8193] / 16) <= 1
    assert len(tiles) < 16


def test_html_quotes_and_formulas_stay_text(open_console, page, model, tmp_path, bad):
    serial = "=HYPERLINK(\"x\") <img id=planted src=x> 'Öl' {{ 1 }} %2F #?&"
    names = {f"@{label} <i id=planted>\"'</script>": each for label, each in model.card.thresholds.items()}
    console = open_console(model=with_thresholds(model, tmp_path / "named.flawline", names))
    part = console.inspect(serial, bad, lot="+lot <b id=planted>")
    label = part.defects[0].label
    page.goto(f"{console.url}/sign-in")
    sign_in(page, text="<u id=planted>")
    for url, texts in (
        (console.url, [serial, label]),
        (f"{console.url}/quality", [label]),
        (f"{console.url}/search", [serial, part.lot]),
        (console.of(part), [serial, label]),
        (f"{console.of(part)}/review", [serial, label]),
    ):
        page.goto(url)
        for text in texts:
            expect(page.locator("main")).to_contain_text(text)
        expect(page.locator("#planted")).to_have_count(0)

    def table(path, **query):
        return list(csv.DictReader(io.StringIO(console.http.get(path, params=query).content.decode("utf-8-sig"))))

    (row,) = table("/search.csv", **{"serial": serial, "class": label, "lot": part.lot})
    assert (row["part_id"], row["lot"], row["defects"][:2]) == (f"'{serial}", f"'{part.lot}", "'@")
    assert f"'{label}" in [row["class"] for row in table("/quality/classes.csv")]
