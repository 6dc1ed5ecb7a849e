"""The static check: do the threads of a launch meet where its PTX says that they must?

It follows every thread of a block through the integer arithmetic of its indices and arguments.
Memory and floats are unknown. So a fault comes with the threads that show it, and is no guess.
"""
