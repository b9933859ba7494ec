"""Mutation operators that imitate truncation, editing and storage corruption."""

import json
import re

FUZZ_TOKENS = (
    *(b"", b"0", b"-1", b"nan", b"inf", b"1e308", b"-1e308", b"1e-320", b"9" * 9, b"9" * 19),
    *(b"9" * 5000, b"255", b"65", b"\0", b"\xff", b'"', b"\\", b"\n", b",", b";", b" " * 5000),
    *(b"(" * 2000, b"*", b"^a$", b"time_s", "²".encode(), "٣".encode(), b"\xff" * 4, b"\x7f\xf0"),
)
JSON_VALUES = (
    None,
    0,
    -1,
    1,
    2,
    0.5,
    1e-9,
    1e9,
    10**9,
    1e308,
    -1e308,
    True,
    "",
    "x",
    "raw",
    [],
    {},
)


def iter_json_slots(value):
    """Yield `(container, key)` for each JSON value, visiting only a list's first element."""
    for key in value if isinstance(value, dict) else range(len(value))[:1]:
        yield value, key
        if isinstance(value[key], dict | list) and key != "scores":  # Large, display-only.
            yield from iter_json_slots(value[key])


def mutate_json_value(content, rng):
    container, key = rng.choice(list(iter_json_slots(document := json.loads(content))))
    container[key] = rng.choice(JSON_VALUES)
    return json.dumps(document).encode()


def mutate_mdf_link(content, rng):
    """Overwrite one of the 64-bit links or sizes of a random MDF block."""
    block_offsets = [match.start() for match in re.finditer(b"##", content)]
    offset = rng.choice(block_offsets) + 8 * rng.randrange(1, 14)
    word = rng.choice(
        (rng.choice(block_offsets), rng.choice(block_offsets), 0, 1 << rng.randrange(64))
    )
    return content[:offset] + word.to_bytes(8, "little") + content[offset + 8 :]


def corrupt_bytes(content, rng):
    if content.startswith(b"{") and b"}\n{" not in content and rng.random() < 0.7:
        return mutate_json_value(content, rng)
    if b"##HD" in content and rng.random() < 0.6:
        return mutate_mdf_link(content, rng)
    for _ in range(rng.choice((1, 1, 2, 4))):
        tokens = list(re.finditer(rb"[0-9.]+|\w+|.", content, re.DOTALL))
        numbers = [token for token in tokens if token[0][:1].isdigit()]
        if not tokens:
            break
        start, end = rng.choice(rng.choice((tokens, tokens[:40], numbers or tokens))).span()
        word, existing_token, lines = (
            rng.choice(FUZZ_TOKENS),
            rng.choice(tokens)[0],
            content.splitlines(True),
        )
        content = rng.choice(
            (
                content[:start] + word + content[end:],
                content[:start] + word + content[end:],
                content[:start] + existing_token + content[end:],
                content[:start] + word[:8] + content[start + len(word[:8]) :],
                content[:start] + rng.randbytes(1) + content[start + 1 :],
                content.replace(content[start:end], word[:20]),
                content[:start],
                content[:start] + content[start + rng.randrange(1, 60) :],
                b"".join(rng.sample(lines, len(lines))),
            )
        )
    return content
