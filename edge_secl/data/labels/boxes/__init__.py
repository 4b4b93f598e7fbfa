"""Boxes around objects, as labelling tools save them. A form is one file, named in `FORMS` in listing.py."""
