"""Reversible edits of labels. Every step is saved at once."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from canfuse.drive.drive import Drive
from canfuse.labels.store import StoredLabel, update_labels


@dataclass
class LabelEdit:
    """A stored change as a delta, so that undo preserves labels that another process added."""

    drive: Drive
    title: str
    removed: Sequence[StoredLabel]
    added: Sequence[StoredLabel]

    def invert_edit(self) -> None:
        """Revert the change. A second call applies it again."""
        reverted, restored = set(self.added), self.removed

        def replace_labels(previous_labels: Sequence[StoredLabel]) -> list[StoredLabel]:
            labels = [label for label in previous_labels if label not in reverted]
            ids = {label.id for label in labels}
            for label in restored:
                labels.append(replace(label, id=max(ids) + 1) if label.id in ids else label)
                ids.add(labels[-1].id)
            return labels

        labels = update_labels(self.drive, replace_labels)
        self.removed, self.added = self.added, labels[len(labels) - len(restored) :]


def edit_labels(
    drive: Drive,
    title: str,
    ids: Collection[int],
    change: Callable[[StoredLabel], StoredLabel | None],
) -> LabelEdit:
    """Replace each label in `ids` with `change(label)`, or delete it if that is None."""
    changes: dict[StoredLabel, StoredLabel | None] = {}

    def replace_labels(previous_labels: Sequence[StoredLabel]) -> list[StoredLabel]:
        for label in previous_labels:
            if label.id in ids and (new_label := change(label)) != label:
                changes[label] = new_label
        return [*filter(None, (changes.get(label, label) for label in previous_labels))]

    update_labels(drive, replace_labels)
    return LabelEdit(drive, title, list(changes), [*filter(None, changes.values())])
