"""Files and video, to pixels."""
