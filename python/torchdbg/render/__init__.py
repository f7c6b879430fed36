"""Plain text that the prompt and the editor word alike."""
