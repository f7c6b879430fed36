"""Starting, finding, reading and talking to target processes."""
