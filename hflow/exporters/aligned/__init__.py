"""Episodes as rows at one rate, which is what the training formats hold.

`dataset` is what a format uses. It settles the `layout`, finds each row's `takes` by the rule in
`timing`, and keeps an `account` of all that alignment did.
"""
