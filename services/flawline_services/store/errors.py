"""What any store may raise."""

from flawline.errors import FlawlineError


class StoreFullError(FlawlineError):
    def __init__(self, store: object) -> None:
        super().__init__(f"The store at {store} is full.")
