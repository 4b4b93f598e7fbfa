"""A listing, to checked pictures on each side of a split."""
