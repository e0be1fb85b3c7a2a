"""Episodes as rows at one rate, by one rule for steps, windows, exports and training datasets.

`features` is what the user asks for. For one episode, `streams` chooses the topics, `timing` is the
rule, and `spans` applies it to `columns`, `video` and `depth`. For a manifest, `layout` is what all
rows share, `survey` checks that they do, `episode` adds each one's words, and `log` keeps count.
"""

from hflow.align.features import Features

__all__ = ["Features"]
