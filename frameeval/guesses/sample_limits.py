"""Bounds on how much of the real objects is looked at, and on what a guess tells apart."""

from __future__ import annotations

# What real objects hold is guessed from so many items of a container, and objects in a place.
SCANNED_ITEMS, SAMPLED_ITEMS, SAMPLED_OBJECTS = 2**14, 32, 128
NESTED_PLACES = 6
RECORD_FIELDS = 16  # in a tuple that is taken apart when it is read
TUPLE_LENGTHS = 4  # in one place or variable, beyond which they are read as lists are
BOXED_KINDS = 24  # that an object may be of, which is unpacked only where it is used
