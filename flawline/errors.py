"""Errors that are the input's fault, and so reach the user as a message without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class FlawlineError(Exception):
    """Says what arrived, what was expected and what to do."""


class ImageError(FlawlineError):
    """One frame cannot be inspected. The message becomes the reason of a NOT_INSPECTED verdict."""


class NoLabelsError(FlawlineError):
    """A folder holds images, and nothing that labels them."""


def suggest(word: str, known: Iterable[str]) -> str:
    """The sentence that follows a complaint about an unknown name."""
    names = sorted(known)
    nearest = get_close_matches(word.lower(), names, n=1)
    return f'Did you mean "{nearest[0]}"?' if nearest else f"Known: {', '.join(names) or 'none'}."
