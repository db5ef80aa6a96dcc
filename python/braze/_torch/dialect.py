"""The library's options that make its ops those of this PyTorch, as it is set now."""

import torch

from .._function import DEFAULT_FLOAT64
from . import private
from .refusals import NO_LIBRARIES


def dialect() -> str:
    """Read before the forward pass is traced, since the backward one may be compiled under another default dtype."""
    with private.unset_fake_temporarily():
        overflowed = torch.tensor(1e4, dtype=torch.float32, device="cpu").to(torch.float8_e4m3fn)
        words = {"float8_nan": overflowed.float().isnan(), DEFAULT_FLOAT64: torch.get_default_dtype() == torch.float64}
    matmul = torch.backends.cuda.matmul
    words[NO_LIBRARIES] = not (
        matmul.allow_fp16_reduced_precision_reduction_split_k and matmul.allow_bf16_reduced_precision_reduction_split_k
    )
    words["tf32_products"] = matmul.fp32_precision == "tf32"
    return " ".join(word for word, holds in words.items() if holds)
