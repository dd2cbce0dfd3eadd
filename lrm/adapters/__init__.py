"""The built-in adapters, which submit, list and cancel blocks."""
