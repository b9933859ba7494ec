"""Validation and repair of the links between MDF 4 blocks, before asammdf follows them.

asammdf does not terminate on a link cycle, and discards all data of a truncated file.
"""

import mmap
import struct
from pathlib import Path

_BLOCK_HEADER = struct.Struct("<4s4xQQ")  # Block id, size in bytes and link count.
_LINK_BYTES = 8
_FLAGS_OFFSET, _HEADER_OFFSET = 60, 64
_STALE_COUNTERS, _STALE_LAST_BLOCKS = 0x01, 0x14  # Flags of an unfinalized file.
_DATA_BLOCK_IDS = (b"##DT", b"##DV")
_LIST_BLOCK_IDS = (b"##DL", b"##LD")

Patches = dict[int, bytes]  # Replacement bytes by file offset.


class MissingMetadataError(Exception):
    """The blocks that describe the records are missing, so no record can be read."""


def repair_links(path: Path) -> Patches:
    """Return the patches that end a truncated file at its last data; none for a valid file."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        if content[8:9] != b"4":
            return {}
        flags = int.from_bytes(content[_FLAGS_OFFSET : _FLAGS_OFFSET + 2], "little")
        patches, blocks = _walk_blocks(content)
        _validate_acyclic({offset: links[0] for offset, links in blocks.items() if links})
        lists = {
            offset: links
            for offset, links in blocks.items()
            if links and content[offset : offset + 4] in _LIST_BLOCK_IDS
        }
        # asammdf never finds the last of several lists, so an unfinalized block is dropped.
        if flags & _STALE_LAST_BLOCKS and any(links[0] for links in lists.values()):
            flags &= ~_STALE_LAST_BLOCKS
        elif not patches:
            return {}
        for offset, links in lists.items():
            patches |= _truncate_list(content, offset, links)
    return patches | {_FLAGS_OFFSET: (flags | _STALE_COUNTERS).to_bytes(2, "little")}


def _walk_blocks(content: mmap.mmap) -> tuple[Patches, dict[int, list[int]]]:
    """Return patches for broken links, and each block's links by offset (0 if broken).

    A block's first link is to its next sibling.
    """
    patches: Patches = {}
    blocks: dict[int, list[int]] = {}
    stack = [(0, 0, _HEADER_OFFSET, False)]
    while stack:
        parent_offset, link_index, offset, is_metadata = stack.pop()
        if offset in blocks:
            continue
        block_id, size, link_count = _BLOCK_HEADER.unpack(
            content[offset : offset + _BLOCK_HEADER.size].ljust(_BLOCK_HEADER.size, b"\0")
        )
        is_block = (
            block_id.startswith(b"##") and _BLOCK_HEADER.size + _LINK_BYTES * link_count <= size
        )
        if is_block and offset + size <= len(content):
            blocks[offset] = list(
                struct.unpack_from(f"<{link_count}Q", content, offset + _BLOCK_HEADER.size)
            )
            stack += [
                (offset, index, link, is_metadata or (block_id == b"##DG" and index == 1))
                for index, link in enumerate(blocks[offset])
                if link
            ]
        elif is_metadata or (
            parent_offset <= _HEADER_OFFSET and not link_index
        ):  # Or the first data group.
            raise MissingMetadataError
        elif (
            is_block and block_id in _DATA_BLOCK_IDS and offset + _BLOCK_HEADER.size < len(content)
        ):
            patches[offset + 8] = (len(content) - offset).to_bytes(8, "little")
        else:
            blocks[parent_offset][link_index] = 0
            patches[parent_offset + _BLOCK_HEADER.size + _LINK_BYTES * link_index] = bytes(
                _LINK_BYTES
            )
    return patches, blocks


def _truncate_list(content: mmap.mmap, offset: int, links: list[int]) -> Patches:
    """Return patches that end a list before its first missing block; a record may span two."""
    count_offset, valid_count = (
        offset + _BLOCK_HEADER.size + _LINK_BYTES * len(links) + 4,
        [*links[1:], 0].index(0),
    )
    if valid_count >= int.from_bytes(content[count_offset : count_offset + 4], "little"):
        return {}
    return {
        offset + _BLOCK_HEADER.size: bytes(_LINK_BYTES),
        count_offset: valid_count.to_bytes(4, "little"),
    }


def _validate_acyclic(next_offsets: dict[int, int]) -> None:
    while next_offsets:
        start_offset, offset = next_offsets.popitem()
        visited = {start_offset}
        while offset in next_offsets:
            visited.add(offset)
            offset = next_offsets.pop(offset)
        if offset in visited:
            raise MissingMetadataError
