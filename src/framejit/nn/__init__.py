"""Neural-network operations on NumPy arrays.

They are plain NumPy code. Under `framejit.compile` they are inlined like the user's own, so they
fuse with their neighbours, have gradients and reach every back end. They also run undecorated.
"""

from framejit.nn.attending import attention
from framejit.nn.convolution import conv, conv_transpose
from framejit.nn.low_precision import quantize, quantized_conv, scaled_mm
from framejit.nn.pointwise import batch_norm, hardshrink, relu
from framejit.nn.resampling import upsample

__all__ = [
    "attention",
    "batch_norm",
    "conv",
    "conv_transpose",
    "hardshrink",
    "quantize",
    "quantized_conv",
    "relu",
    "scaled_mm",
    "upsample",
]
