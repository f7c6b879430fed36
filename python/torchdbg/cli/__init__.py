"""Front end for the terminal: commands, the prompt and all rendering."""
