"""Tagged intervals of a drive: storage, undo, selection and suggestions."""
