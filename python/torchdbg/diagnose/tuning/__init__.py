"""What a loader's trials mean for the script: the setting to use, and what holds it back."""
