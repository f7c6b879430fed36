"""Watching DataLoaders from the inside. diagnose/data makes findings of what is seen here."""
