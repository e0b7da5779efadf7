import pytest

from flawline import FlawlineError
from flawline_services.plant import load_plant
from flawline_services.plant.schema import Usb

SMALLEST = """\
data: ./plant-data
products:
  steel: {model: ./models/stahl-ü.flawline}
lines:
  - name: line-1
    product: steel
    cameras:
      - {name: top, source: ./incoming/top}
"""


@pytest.fixture
def load(tmp_path):
    def load(text):
        (tmp_path / "plant.yaml").write_bytes(text.encode() if isinstance(text, str) else text)
        return load_plant(tmp_path / "plant.yaml")

    return load


def test_paths_are_relative_to_the_file(load, tmp_path):
    plant = load(SMALLEST)
    assert (plant.data, plant.lines[0].cameras[0].source) == (tmp_path / "plant-data", tmp_path / "incoming/top")
    assert plant.gateway.listen == "127.0.0.1:50051"


@pytest.mark.parametrize(
    "saved",
    [
        SMALLEST.encode("utf-8-sig"),
        SMALLEST.encode("utf-16"),
        SMALLEST.replace("\n", "\r\n"),
        SMALLEST.replace("\n", "  \n\n"),
        SMALLEST.replace("/", "\\"),
        "---\n" + SMALLEST.rstrip(),
    ],
)
def test_it_reads_the_same_however_it_was_saved(load, saved):
    assert load(saved) == load(SMALLEST)


@pytest.mark.parametrize("name", ["007", "NO", "1.10", "2027-01-01", "Linie Ü 1"])
def test_names_stay_as_typed(load, name):
    plant = load(SMALLEST.replace("line-1", name).replace("steel", name))
    assert [plant.lines[0].name] == list(plant.products) == [name]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("source:", "sorce:", 'line 8, lines[0].cameras[0].sorce: unknown key. Did you mean "source"?'),
        ("products:", "prodcts:", 'line 2, prodcts: unknown key. Did you mean "products"?'),
        ("model:", "Model:", 'line 3, products.steel.Model: unknown key. Did you mean "model"?'),
        ("product: steel", "product: stell", 'line 6, lines[0].product: there is no product "stell". Did you mean'),
        ("    product: steel\n", "", 'line 5, lines[0]: the key "product" is missing'),
        ("name: top,", "name: top, bit_depth: 40,", "bit_depth: expected less than or equal to 16"),
        ("./incoming/top", "'http://camera'", "expected a folder, a video file, an rtsp:// address"),
        ("./incoming/top", ".", "the evidence would be inspected again"),
        ("./incoming/top", '"C:\\temp\\new"', "without double quotes"),
        ("./incoming/top", '"C:\\camera"', "without double quotes"),
        ("./incoming/top", "'${UNSET_BY_ANYONE}'", "the environment variable UNSET_BY_ANYONE is not set"),
        ("./incoming/top", "${HOME}", "in single quotes"),
        ("data: ", "data:\N{NO-BREAK SPACE}", "no-break spaces"),
        ("    product", "\tproduct", "line 6: found character '\\t'"),
        ("data: ./plant-data", "lines: []", "line 4, lines: this key is given twice"),
        ("data: ./plant-data", "kafka:", "line 1, kafka: this key has no value"),
        ("data: ./plant-data", "ray: {address: local}", "kafka, s3 and database are needed too"),
        ("data: ./plant-data", "gateway: {listen: 0.0.0.0:50051}", "loopback only"),
        ("data: ./plant-data", "data: &loop [*loop]", "20 levels"),
        ("data: ./plant-data", "data: " + "[" * 3000, "20 levels"),
        ("/top}\n", "/top}\n      - {name: top}\n", 'line 9, lines[0].cameras[1].name: the name "top" is used twice'),
    ],
)
def test_a_mistake_gets_its_place_and_cause(load, old, new, message):
    with pytest.raises(FlawlineError) as caught:
        load(SMALLEST.replace(old, new))
    assert message in str(caught.value)


def test_secrets_come_from_the_environment_or_files_and_never_show(load, tmp_path, monkeypatch):
    monkeypatch.setenv("CAMERA", "p@ss/hunter2")
    (tmp_path / "key.txt").write_bytes("hunter2\r\n".encode("utf-8-sig"))
    text = SMALLEST.replace("./incoming/top", "'rtsp://admin:${CAMERA}@127.0.0.1:1/main'")
    plant = load(text + "s3: {endpoint: 'http://127.0.0.1:1', access_key: me, secret_key: '${file:key.txt}'}")
    source = plant.lines[0].cameras[0].source
    assert source.url == "rtsp://admin:p%40ss%2Fhunter2@127.0.0.1:1/main"
    assert plant.s3.secret_key.get_secret_value() == "hunter2"
    assert str(source) == "rtsp://127.0.0.1:1"
    assert "hunter2" not in repr(plant)


def test_a_syntax_error_does_not_quote_the_password(load):
    with pytest.raises(FlawlineError) as caught:
        load(SMALLEST.replace("./incoming/top}", "rtsp://admin:hunter2@127.0.0.1/a]"))
    assert "hunter2" not in str(caught.value)


def test_a_number_is_a_usb_camera(load):
    assert load(SMALLEST.replace("./incoming/top", "0")).lines[0].cameras[0].source == Usb(0)
