"""`tf.test`: what scripts ask before they choose a layout or a device. There is no GPU."""

__all__ = ["gpu_device_name", "is_built_with_cuda", "is_gpu_available"]


def is_built_with_cuda() -> bool:
    """False."""
    return False


def is_gpu_available(cuda_only: bool = False) -> bool:
    """False."""
    return False


def gpu_device_name() -> str:
    """The empty string."""
    return ""
