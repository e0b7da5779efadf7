"""What the sections of a plant file are made of."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, PlainValidator, ValidationInfo

from flawline.files import printable


class PlacedError(ValueError):
    """A mistake that shows only across several keys, with the path to the one to blame."""

    def __init__(self, message: str, *place: str | int) -> None:
        super().__init__(message)
        self.place = place


def relative_path(text: Any, info: ValidationInfo) -> Path:
    if not isinstance(text, str) or printable(text) != text:
        raise ValueError("expected a path. Write a Windows path without double quotes, in which \\ starts an escape")
    folder: Path = (info.context or {})["folder"]
    return folder / Path(text.replace("\\", "/")).expanduser()


def _name(text: str) -> str:
    if printable(text) != text or not 0 < len(text) <= 100:
        raise ValueError("a name has 1 to 100 printable characters")
    return text


def _host_and_port(address: str) -> str:
    host, _, port = address.rpartition(":")
    if not host or "/" in host or not port.isdecimal() or int(port) > 65535:
        raise ValueError("expected HOST:PORT, such as 127.0.0.1:50051")
    return address


Name = Annotated[str, AfterValidator(_name)]
Address = Annotated[str, AfterValidator(_host_and_port)]
RelativePath = Annotated[Path, PlainValidator(relative_path)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)
