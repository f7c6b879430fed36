"""What torchdbg keeps in a VS Code workspace, and the editor that opens it."""
