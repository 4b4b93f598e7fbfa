"""The station is the running inspector that `watch`, `serve` and `bridge` start.

`sources` read frames, `triggers` choose which to judge, `loop` judges them, and `outputs` pass the answers on.
"""
