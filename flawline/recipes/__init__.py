"""The detectors that can be trained. Each is a network with a loss; the loop, export and serving are shared."""

from flawline.errors import FlawlineError, suggest
from flawline.recipes.base import Recipe
from flawline.recipes.fast import Fast

RECIPES: dict[str, type[Recipe]] = {"fast": Fast}


def find_recipe(name: str) -> type[Recipe]:
    if name not in RECIPES:
        raise FlawlineError(f'There is no recipe "{name}". {suggest(name, RECIPES)}')
    return RECIPES[name]
