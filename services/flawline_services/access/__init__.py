"""Who may do what: roles, tokens and certificates."""

from flawline_services.access.tokens import Tokens
from flawline_services.access.users import Role, User

__all__ = ["Role", "Tokens", "User"]
