"""The names by which a read asks for an item's details, or for something else about it."""

from collections.abc import Collection

from listory.core.errors import InvalidInput
from listory.core.text import safe_repr

ITEM_FOR_EACH = 'route an item for each element to a list of its own, as in value = "genres[]"'


def check_field_name(
    name: str, what: str, for_arrays: str, special: Collection[str] = ("$value",)
) -> None:
    """Refuse a name that would pass for a detail that every item lacks."""
    if name.startswith("$") and name not in special:
        known = " or ".join(["a detail", *special])
        raise InvalidInput(f"{what}: {safe_repr(name)} is not supported here; name {known}")
    if "[]" in name:
        raise InvalidInput(
            f"{what}: {safe_repr(name)} has [], which only routes take; {for_arrays}"
        )
