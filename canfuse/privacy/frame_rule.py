"""A payload pattern that selects some of the frames of one CAN id."""

from typing import Literal

import numpy as np
from msgspec import Struct

from canfuse.arrays import Bools, Image

Category = Literal["location", "vin"]


class FrameRule(Struct, frozen=True):
    """Matches a frame if `payload & mask == example & mask`. An empty mask matches all frames."""

    category: Category
    bus: str
    can_id: int
    mask: bytes = b""
    example: bytes = b""
    byte_indices: tuple[int, ...] = ()  # The bytes that hold private data, where that is known.

    def match_payloads(self, payloads: Image) -> Bools:
        """Return which rows of `payloads`, shaped (frames, bytes), match."""
        width = min(len(self.mask), payloads.shape[1])
        mask, example = (
            np.frombuffer(data[:width], np.uint8) for data in (self.mask, self.example)
        )
        is_match: Bools = ((payloads[:, :width] ^ example) & mask == 0).all(axis=1)
        return is_match
