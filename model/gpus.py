"""The variables through which each maker's runtime is kept to some of a node's GPUs."""

from collections.abc import Mapping, Sequence

NVIDIA, AMD, INTEL = "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "ZE_AFFINITY_MASK"
# AMD's runtime applies its own variable first. These then choose among what is left, which is numbered afresh.
AFTER_AMD = (NVIDIA, "HIP_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL")
VARIABLES = (AMD, INTEL, *AFTER_AMD)


def chosen(devices: Mapping[str, Sequence[str]], positions: Sequence[int], *, is_amd: bool) -> dict[str, str]:
    """`devices` has each variable's name for each GPU. Returns the values that leave only those at the positions."""
    values = {name: [names[position] for position in positions] for name, names in devices.items()}
    for name in values.keys() & AFTER_AMD if is_amd else ():
        values[name] = [str(number) for number in range(len(positions))]
    return {name: ",".join(names) for name, names in values.items()}
