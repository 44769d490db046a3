"""The backbone as it is, BatchNorm included. Only the head learns."""

from triathlon_ros.methods._base import AdaptedConv


class Method(AdaptedConv):
    owns_batch_norm = False
