"""Frames in, answers out: `sources` read, `Camera` keeps the newest, `Watch` answers, and `outputs` tell."""
