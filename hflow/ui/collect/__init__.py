"""What is behind the Collect page.

Three processes take part, so that none can stall another: the lab's script (`page`), the one
that runs the pipeline (`pipeline_process`), and the server, whose `station` ties them to a
`session` and to the catalog.
"""
