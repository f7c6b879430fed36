"""The gdb/MI driver, and the scripts that run inside gdb."""
