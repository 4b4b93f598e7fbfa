"""SECL: `frozen` is the default method, and `soft` has the paper's finite penalties."""
