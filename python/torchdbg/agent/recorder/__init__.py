"""What each process writes down as it runs, since one that is killed or stuck cannot be asked."""
