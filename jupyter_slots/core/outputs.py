"""A kernel's output as plain text, for a log or for somebody who was away."""

import re
from typing import Any

_COLOURS = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")


def as_text(kind: str, content: dict[str, Any]) -> str:
    """Empty for a message that shows nothing, or that is malformed."""
    try:
        if kind == "stream":
            return _COLOURS.sub("", content["text"])
        if kind == "error":
            lines = content["traceback"] or [f"{content['ename']}: {content['evalue']}"]
            return _COLOURS.sub("", "\n".join(lines)) + "\n"
        if kind in ("execute_result", "display_data") and (shown := content["data"]):
            return f"{shown.get('text/plain') or f'[{next(iter(shown))}]'}\n"
    except (LookupError, TypeError, AttributeError):
        pass
    return ""
