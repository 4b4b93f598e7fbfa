"""From a folder to labelled splits, and from a file to pixels."""
