"""Matrix products with no gradients, by the library that is fastest on the device."""

import numpy as np
import torch


def product(left: torch.Tensor, right: torch.Tensor, out: torch.Tensor | None = None) -> torch.Tensor:
    """NumPy's BLAS uses AVX-512 on any processor that has it. torch's does so only on Intel's."""
    if left.is_cuda:
        return left @ right if out is None else out.copy_(left @ right)
    return torch.from_numpy(np.matmul(left.numpy(), right.numpy(), out=None if out is None else out.numpy()))
