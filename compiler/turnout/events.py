"""The events that `on_event` receives. They are the same for every agent CLI.

Only the fields that docs/python.md lists are public.
"""

from turnout.agents.events import (
    Background,
    Done,
    Error,
    Event,
    Headroom,
    Plan,
    Retry,
    Session,
    Text,
    ToolCall,
    ToolResult,
    Usage,
)

__all__ = [
    "Background",
    "Done",
    "Error",
    "Event",
    "Headroom",
    "Plan",
    "Retry",
    "Session",
    "Text",
    "ToolCall",
    "ToolResult",
    "Usage",
]
