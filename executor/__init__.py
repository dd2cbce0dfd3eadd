"""Python calls as jobs: the `Executor`, and how it packs calls and settles their futures."""
