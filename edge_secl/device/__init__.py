"""The machine: its memory, its GPU, its heat, and a plan that fits them."""
