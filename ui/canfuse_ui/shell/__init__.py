"""The menus and dialogs around the pages."""
