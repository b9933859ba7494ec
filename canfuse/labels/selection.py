"""Selecting labels by the ids and tags of a command line."""

from collections.abc import Collection, Iterator, Sequence

from canfuse.errors import InputError
from canfuse.hints import Command, Option
from canfuse.labels.store import Label, normalize_tag


def select_labels(
    labels: Sequence[Label],
    words: Sequence[str],
    tags: Sequence[str],
    *,
    builtin_tags: Collection[str],
    allow_empty_builtin: bool,
    is_suggestion: bool,
) -> list[Label]:
    """Return the labels that `words` or `tags` select, or all of them without a selector.

    In `words`, an integer is an id and never a tag, and consecutive words that spell a known tag
    are one selector. Raises InputError for a selector that matches no label, except for one of
    `builtin_tags` if `allow_empty_builtin`.
    """
    if not (words or tags):
        return list(labels)
    existing_tags = {tag for label in labels for tag in label.tags}
    existing_ids = set() if is_suggestion else {label.id for label in labels}
    selectors = {
        *_parse_selectors(words, {*existing_tags, *builtin_tags}),
        *map(normalize_tag, tags),
    }
    allowed = {*existing_ids, *existing_tags, *(builtin_tags if allow_empty_builtin else ())}
    if unmatched := sorted(selectors - allowed, key=str):
        selector = unmatched[0]
        noun = "suggestion" if is_suggestion else "label"
        action = "suggest" if is_suggestion else "list"
        hint = t"The {action} action of {Command('label')} shows them."
        if str(selector) in existing_tags:
            hint = t"To select the tag '{selector}', use {Option('tag', str(selector))}."
        description = f"id {selector}" if isinstance(selector, int) else f"tag '{selector}'"
        raise InputError(f"No {noun} has the {description}, so nothing was changed.", hint)
    return [label for label in labels if {label.id, *label.tags} & selectors]


def _parse_selectors(words: Sequence[str], known_tags: Collection[str]) -> Iterator[int | str]:
    """Yield ids and tags, by longest match against `known_tags`."""
    start = 0
    while start < len(words):
        phrases = {
            end: normalize_tag(" ".join(words[start:end]))
            for end in range(start + 1, len(words) + 1)
        }
        matches = (
            end
            for end, phrase in phrases.items()
            if phrase in known_tags and not all(map(str.isdecimal, words[start:end]))
        )
        end = max(matches, default=start + 1)
        yield int(phrases[end]) if phrases[end].isdecimal() else phrases[end]
        start = end
