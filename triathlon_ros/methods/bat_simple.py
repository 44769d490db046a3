"""The simple form of the binary affine transform: W + k1 + k2 M."""

from torch import Tensor

from triathlon_ros.methods import bat


class Method(bat.Method):
    def coefficients(self) -> Tensor:
        return super().coefficients() * self.k.new_tensor([1, 1, 0, 1])
