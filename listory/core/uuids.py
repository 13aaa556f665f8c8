"""Recognising a UUID as text, or as the base64 of its 16 bytes."""

import base64
import re
from uuid import UUID

ID_LENGTHS = 36, 24  # A UUID is this long as text or base64, so no other id needs a look.
VALUE_LENGTHS = 38, 26
_TEXT = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.ASCII | re.IGNORECASE)
BASE64 = re.compile(r"[A-Za-z0-9+/]{21}[AQgw]==")


def as_uuid(text: str) -> UUID | None:
    if len(text) == 36 and _TEXT.fullmatch(text):
        return UUID(text)
    if len(text) == 24 and BASE64.fullmatch(text):
        return UUID(bytes=base64.b64decode(text))
    return None


def in_base64(uuid: UUID) -> str:
    return base64.b64encode(uuid.bytes).decode()


def former_spelling(text: str) -> str | None:
    """Return the base64 that release 1 may have stored this UUID as, or None if it is no UUID."""
    uuid = as_uuid(text)
    return in_base64(uuid) if uuid and text == str(uuid) else None


def usual_value(value: str) -> str:
    """A value's canonical JSON, with a UUID in lower case."""
    if len(value) == 38 and value.islower():
        return value
    uuid = as_uuid(value[1:-1]) if value.startswith('"') else None
    return f'"{uuid}"' if uuid else value
