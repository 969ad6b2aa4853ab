# The bytes that tine::Serialize writes: one Envelope, in Cap'n Proto's standard
# unpacked framing. To look at them:
#
#   capnp decode serialization/value.capnp Envelope < FILE
#
# Messages between processes are a bare Value, and are private to tine.

@0xd1f3c6a25b7e9a41;

# The annotation of /capnp/c++.capnp, by its id, so that no import is needed.
annotation namespace @0xb9c6f99ebf805f2c (file) :Text;
$namespace("tine::internal::schema");

struct Envelope {
  magic @0 :UInt32;
  # 0x656e6974: "tine", in the order of the bytes.

  version @1 :UInt32;
  # 1.

  type @2 :Text;
  # The structure of the C++ type, such as "list<{str,f64}>". A reader must ask
  # for the same one. docs/values.md has the notation.

  value @3 :Value;
}

struct Value {
  union {
    list @0 :List(Value);
    # A sequence or set: its elements. A map: key, value, key, value...
    # A struct or tuple: its fields. An optional or pointer: none or one.
    # A variant: the index, then the value.
    # A Status: the code, the message, then URL, payload, URL, payload...
    # A StatusOr: the Status, then the value if that is OK.
    # A Duration, or a Time since 1970: whole seconds, then quarters of a
    # nanosecond; 2^32 - 1 quarters mean infinite, with the seconds' sign.

    boolean @1 :Bool;
    signed @2 :Int64;
    unsigned @3 :UInt64;
    real @4 :Float64;

    bytes @5 :Data;
    # A string or path, or a vector of numbers, little-endian.

    tensor @6 :Tensor;

    descriptor @7 :UInt32;
    # Only between processes: an index into the message's attachments.
  }
}

struct Tensor {
  dtype @0 :DType;
  shape @1 :List(Int64);

  strides @2 :List(Int64);
  # In elements. Row-major if absent.

  union {
    elements @3 :Data;
    # Little-endian.

    attached :group {
      # Only between processes: a place in one of the message's attachments.
      index @4 :UInt32;
      offset @5 :Int64;
    }

    local @6 :UInt32;
    # Only within one address space: an index into the message's tensors.
  }
}

enum DType {
  float32 @0;
  float64 @1;
  float16 @2;
  bfloat16 @3;
  int8 @4;
  int16 @5;
  int32 @6;
  int64 @7;
  uint8 @8;
  uint16 @9;
  uint32 @10;
  uint64 @11;
  bool @12;
  float8E4m3 @13;
  float8E5m2 @14;
  float8E4m3Fnuz @15;
  float8E5m2Fnuz @16;
  float8E8m0 @17;
}
