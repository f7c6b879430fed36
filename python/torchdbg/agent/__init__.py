"""All that runs in the target's interpreter. It imports nothing else of ours."""
