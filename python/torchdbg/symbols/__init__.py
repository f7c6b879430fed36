"""Names and addresses in ELF files."""
