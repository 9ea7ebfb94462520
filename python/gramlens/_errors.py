"""The exceptions, one for each kind of the Rust library's error."""


class Error(Exception):
    """The base of gramlens's exceptions. The message names the cause and any cure."""


class RequestError(Error, ValueError):
    """This request cannot be scored."""


class SpecError(Error, ValueError):
    """An option makes no sense, or none for this model."""


class ModelError(Error):
    """The model cannot be found or read, or is of a kind that gramlens does not run."""


class ProbeError(Error):
    """The probe cannot be read, or belongs to another model."""


class DeviceError(Error):
    """The device is missing or has failed."""


class OutOfMemoryError(Error, MemoryError):
    """The device has too little memory."""


class UsageError(Error, ValueError):
    """`observe` is used out of order, or meets a tensor on another device or stream."""
