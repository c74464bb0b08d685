"""Convolution on the tensor cores, as a product of the filters with windows that are never stored.

`packing.py` puts the channels last. Then for each tap of the filters, the windows of a box of the
result are a shifted box of the input, which the copy engine fetches with zeros for the padding.
`boxes.py` chooses that box, and `template.py` is the kernel.
"""
