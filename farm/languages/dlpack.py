"""Stand-in tensors as a compiler sees them through DLPack: on a GPU, where nothing reads them."""

import ctypes
from typing import Any

import torch
from torch.utils.dlpack import DLDeviceType

_ADDRESS = 0x7F00_0000_0000
_DEVICE_OFFSET = 8  # In a DLTensor, after the address.
_contents = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _OnGpu:
    def __init__(self, tensor: torch.Tensor) -> None:
        with torch._C.DisableTorchFunction():
            nbytes = tensor.untyped_storage().nbytes()
            memory = torch._C._construct_storage_from_data_pointer(
                _ADDRESS, torch.device("cpu"), nbytes
            )
            self._tensor = torch.empty(0, dtype=tensor.dtype, device="cpu")
            self._tensor.set_(memory, tensor.storage_offset(), tensor.shape, tensor.stride())

    def __dlpack_device__(self) -> tuple[int, int]:
        return DLDeviceType.kDLCUDA, 0

    def __dlpack__(self, **_: Any) -> Any:
        capsule = torch._C._to_dlpack(self._tensor)
        device = ctypes.c_int32.from_address(_contents(capsule, b"dltensor") + _DEVICE_OFFSET)
        device.value = DLDeviceType.kDLCUDA
        return capsule


def on_gpu(value: Any) -> Any:
    """Any value but a tensor is returned as it is."""
    return _OnGpu(value) if isinstance(value, torch.Tensor) else value
