"""Tasks that find defects, learned from good parts alone. docs/how/defects.md explains the method.

These words recur in this package:

- A *cell* is one square of a grid over the picture, and its *patch* is the trunk's vector of features there.
- An *evidence* is one of four ways to compare a part with good ones: surface, layout, amount or colour.
- A *centre* is the mean of some vectors of good parts. A vector's *distance* is that to the nearest centre.
- *Heat* is a distance that has been smoothed and put on the scale that all evidences share.
- A part's distance is its highest heat, and its *score* is that divided by the pass mark.
- A *row* of the cache is a picture or a changed copy of one. A *twin* is a copy with slightly other light and place.
"""
