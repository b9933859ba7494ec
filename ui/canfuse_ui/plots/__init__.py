"""The signal plots of the Review page, and the tree, tables and dialogs that go with them."""
