"""The kernels are chosen by what the processor has."""

import pytest
from support.foreign import BUILD, emulate


@pytest.mark.parametrize(
    ("processor", "kernels"), [("cortex-a53", "NEON"), ("neoverse-n1", "NEON dot product")]
)
def test_kernels_of_each_processor_agree_with_fp64(processor, kernels):
    done = emulate("-cpu", processor, BUILD / "tests/test_kernels", kernels)
    assert f"OK ] {kernels}\n" in done.stdout
