"""Whom a token stands for, and what they may do."""

from dataclasses import dataclass
from enum import IntEnum

from flawline.errors import FlawlineError, suggest
from flawline_services.plant import Plant


class Role(IntEnum):
    """Each may do all that those before it may."""

    VIEWER = 1
    OPERATOR = 2
    ENGINEER = 3

    def __str__(self) -> str:
        return self.name.lower()

    @classmethod
    def named(cls, name: str) -> "Role":
        if name.upper() not in cls.__members__:
            raise FlawlineError(f'There is no role "{name}". {suggest(name, map(str, cls))}')
        return cls[name.upper()]


@dataclass(frozen=True)
class User:
    name: str
    role: Role
    lines: tuple[str, ...] = ()  # empty: every line, present and future

    def may(self, role: Role, line: str = "") -> bool:
        """Without a line, only the role is asked about."""
        return self.role >= role and (not line or not self.lines or line in self.lines)

    def may_for_product(self, role: Role, plant: Plant, product: str) -> bool:
        """A product's labels and models reach every line that makes it. One of those lines is enough to look."""
        allowed = [self.may(role, line.name) for line in plant.lines if line.product == product]
        if not allowed:
            return self.may(role) and not self.lines
        return any(allowed) if role == Role.VIEWER else all(allowed)
