"""The Debug Adapter Protocol, served on the same session as the prompt."""
