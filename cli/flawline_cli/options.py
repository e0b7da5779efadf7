"""Arguments that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

ModelPath = Annotated[Path, typer.Argument(metavar="MODEL", help="A .flawline file.")]
LabelledFolder = Annotated[Path, typer.Argument(metavar="DIR", help="Images and their labels, in any format.")]
PlantPath = Annotated[Path, typer.Argument(metavar="PLANT.yaml", help="The plant file.")]
