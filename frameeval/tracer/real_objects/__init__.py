"""Making real objects, and working with those that the graph itself holds.

A list starts in the tracer, as a tuple of variables. When paths disagree about its length it is
*materialised*: from then on it is a real Python list, as a `Reference` is from the start. What goes
into it is *boxed*, and a mutable object that is boxed has left the tracer for good.
"""
