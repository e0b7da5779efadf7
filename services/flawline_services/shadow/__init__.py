"""A candidate's trial on live parts, whose verdicts it never touches."""

from flawline_services.shadow.service import running_shadow
from flawline_services.shadow.status import ShadowStatus, shadow_status

__all__ = ["ShadowStatus", "running_shadow", "shadow_status"]
