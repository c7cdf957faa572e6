"""The built-in tasks. They register through entry points, as any other task does."""
