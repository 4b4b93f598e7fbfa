"""The station, which `watch`, `serve` and `bridge` start: `sources` read, `triggers` choose, and `outputs` tell."""
