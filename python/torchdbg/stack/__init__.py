"""Python and native frames, merged and folded."""
