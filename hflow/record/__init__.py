"""The recorder, which a lab's control loop logs to.

A log call copies its values and queues them. A thread for each camera measures and encodes, one for
each take writes its file, and one raises alerts. None of them holds a lock that a log call needs.
"""
