"""Protocol Buffers message classes, built from a descriptor so that no compiler is needed."""

from google.protobuf import (
    descriptor_pb2,
    descriptor_pool,
    message_factory,
    text_format,
    timestamp_pb2,  # noqa: F401 (they add the well-known types to the pool)
    wrappers_pb2,  # noqa: F401
)

_FILE = """
name: "monoidal_visits.proto" package: "visits" syntax: "proto3"
dependency: "google/protobuf/timestamp.proto" dependency: "google/protobuf/wrappers.proto"
message_type {
  name: "Geo"
  field { name: "country" number: 1 type: TYPE_STRING }
  field { name: "city" number: 2 type: TYPE_STRING }
}
message_type {
  name: "Visit"
  field { name: "user" number: 1 type: TYPE_STRING }
  field { name: "clicks" number: 2 type: TYPE_INT64 }
  field { name: "rating" number: 3 type: TYPE_DOUBLE proto3_optional: true oneof_index: 0 }
  field { name: "geo" number: 4 type_name: ".visits.Geo" }
  field { name: "tags" number: 5 type: TYPE_STRING label: LABEL_REPEATED }
  field { name: "at" number: 6 type_name: ".google.protobuf.Timestamp" }
  field { name: "age" number: 7 type_name: ".google.protobuf.Int32Value" }
  field { name: "labels" number: 8 type_name: ".visits.Visit.LabelsEntry" label: LABEL_REPEATED }
  oneof_decl { name: "_rating" }
  nested_type {
    name: "LabelsEntry" options { map_entry: true }
    field { name: "key" number: 1 type: TYPE_STRING }
    field { name: "value" number: 2 type: TYPE_STRING }
  }
}
"""


def _create_classes():
    file = text_format.Parse(_FILE, descriptor_pb2.FileDescriptorProto())
    descriptors = descriptor_pool.Default().AddSerializedFile(file.SerializeToString())
    for name in ("Geo", "Visit"):
        message_class = message_factory.GetMessageClass(descriptors.message_types_by_name[name])
        message_class.__module__ = __name__  # As in a generated module, for pickling.
        yield message_class


Geo, Visit = _create_classes()
