"""The debugger core that every front end drives: processes, breakpoints and stepping."""
