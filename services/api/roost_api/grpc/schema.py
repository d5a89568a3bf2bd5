"""The service as proto/ defines it. `ax.binpb` is that file compiled, and a test keeps the two alike."""

from importlib.resources import files
from typing import Any, TypeAlias

from google.protobuf import descriptor_pb2, message_factory, struct_pb2, timestamp_pb2

# Classes are made from the descriptors at run time, so no type checker knows their fields.
Message: TypeAlias = Any
FIRST_ADDITION = 100
STRUCT = struct_pb2.Struct.DESCRIPTOR

_POOL = timestamp_pb2.DESCRIPTOR.pool  # The default one, which reflection shows. ax.proto imports that file.
for _file in descriptor_pb2.FileDescriptorSet.FromString((files(__package__) / "ax.binpb").read_bytes()).file:
    _POOL.AddSerializedFile(_file.SerializeToString())
SERVICE = _POOL.FindServiceByName("ax.v1alpha1.AX")


def new(name: str) -> Message:
    return message_factory.GetMessageClass(_POOL.FindMessageTypeByName(f"ax.v1alpha1.{name}"))()
