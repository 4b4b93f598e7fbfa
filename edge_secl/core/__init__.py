"""What every other package may use: names, progress, threads and files."""
