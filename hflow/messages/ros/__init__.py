"""ROS 1 and ROS 2 messages.

`msg` and `idl` parse schemas into `definitions`, which resolve to a shape. A `cursor` reads one
payload of that shape, and `layouts` read many at once. The parsers are our own because rosbags
compiles schema text into Python, and a recording must never supply code.
"""
