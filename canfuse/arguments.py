"""Normalization of the public API's arguments."""

from collections.abc import Iterable
from typing import Any


def to_list(values: object) -> list[Any]:
    """Return `values` as a list. A string or path is one item: iterated, "/a" would yield "/"."""
    return (
        list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]
    )
