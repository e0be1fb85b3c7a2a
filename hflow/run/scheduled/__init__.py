"""A run in pieces, for a scheduler to place: dispatch, the batches' tasks, and a tally.

The pieces share nothing but the catalog. Dispatch commits which steps each batch's episodes are
assigned, and every later piece works out what is left by comparing that with the stored results.
"""
