"""SparseGrow: one network and one head that grow."""
