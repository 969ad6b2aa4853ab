#include "tine/launcher/internal/transport/packet.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <new>
#include <optional>
#include <utility>

#include "tine/core/memory/internal/lease.h"
#include "tine/core/memory/internal/recycler.h"
#include "tine/core/os/internal/out_of_memory.h"
#include "tine/core/os/internal/status.h"
#include "tine/core/tensor/internal/import.h"

namespace tine::internal {
namespace {

// A frame is a header, then the table of attachments and the body. If those are
// spilled, the terms of their lease stand in for them, and its descriptor is
// the first. Both ends are one build, so structs are sent as they are.
struct FrameHeader {
  enum Form : uint16_t { kPadding, kInline, kSpilled };
  Form form = kInline;
  FrameType type = {};
  uint32_t table_size = 0;
  uint64_t id = 0;
  uint64_t body_size = 0;
};

// In the table, each is followed by its metadata.
struct TableEntry {
  uint16_t kind;
  uint16_t descriptor_count;
  uint32_t metadata_size;
};

template <typename T>
void Append(std::string& bytes, const T& value) {
  bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
}

std::optional<std::string_view> TakeBytes(std::string_view& bytes,
                                          size_t size) {
  if (bytes.size() < size) return std::nullopt;
  const std::string_view taken = bytes.substr(0, size);
  bytes.remove_prefix(size);
  return taken;
}

template <typename T>
bool Take(std::string_view& bytes, T& value) {
  const std::optional<std::string_view> taken = TakeBytes(bytes, sizeof value);
  if (taken) std::memcpy(&value, taken->data(), taken->size());
  return taken.has_value();
}

absl::Status Malformed() {
  return absl::DataLossError("A peer sent a malformed packet");
}

// Copies `parts` into a recycled buffer, which `packet` keeps.
absl::StatusOr<Handle> CopyToBuffer(
    std::initializer_list<std::string_view> parts, Packet& packet) {
  size_t size = 0;
  for (const std::string_view part : parts) size += part.size();
  TINE_ASSIGN_OR_RETURN(const StoragePtr buffer,
                        AcquireBuffer(size, OnFork::kClose));
  auto* next = reinterpret_cast<char*>(buffer->data());
  for (const std::string_view part : parts) {
    next = std::copy(part.begin(), part.end(), next);
  }
  packet.storages.push_back(buffer);
  return buffer->Export();
}

std::string_view Contents(const Storage& storage) {
  return {reinterpret_cast<const char*>(storage.data()), storage.size()};
}

void AddToTable(const Handle& handle, std::string& table, Packet& packet) {
  Append(table, TableEntry{static_cast<uint16_t>(handle.kind),
                           static_cast<uint16_t>(handle.descriptors.size()),
                           static_cast<uint32_t>(handle.metadata.size())});
  table += handle.metadata;
  packet.descriptors.insert(packet.descriptors.end(),
                            handle.descriptors.begin(),
                            handle.descriptors.end());
}

absl::StatusOr<Message> OpenMessage(std::string_view table,
                                    std::string_view body,
                                    absl::Span<DescriptorPtr> descriptors) {
  Message message{.body = std::string(body)};
  while (!table.empty()) {
    TableEntry entry{};
    if (!Take(table, entry) ||
        entry.kind > static_cast<uint16_t>(HandleKind::kLast) ||
        entry.descriptor_count > descriptors.size()) {
      return Malformed();
    }
    const auto metadata = TakeBytes(table, entry.metadata_size);
    if (!metadata) return Malformed();
    Handle handle{static_cast<HandleKind>(entry.kind), std::string(*metadata)};
    for (DescriptorPtr& descriptor :
         descriptors.first(entry.descriptor_count)) {
      handle.descriptors.push_back(std::move(descriptor));
    }
    descriptors.remove_prefix(entry.descriptor_count);
    Attachment& attachment = message.attachments.emplace_back();
    if (OpensOnArrival(handle)) {
      TINE_ASSIGN_OR_RETURN(attachment.storage, ImportStorage(handle));
    } else {
      attachment.handle = std::move(handle);
    }
  }
  return message;
}

// The body is copied out, so that its sender cannot change it as it is read.
absl::StatusOr<Message> OpenSpilled(const FrameHeader& header,
                                    std::string_view terms,
                                    absl::Span<DescriptorPtr> descriptors) {
  if (descriptors.empty()) return Malformed();
  TINE_ASSIGN_OR_RETURN(const StoragePtr buffer,
                        ImportStorage({HandleKind::kLeased,
                                       std::string(terms),
                                       {std::move(descriptors[0])}}));
  std::string_view contents = Contents(*buffer);
  const auto table = TakeBytes(contents, header.table_size);
  if (!table || contents.size() != header.body_size) return Malformed();
  return OpenMessage(*table, contents, descriptors.subspan(1));
}

}  // namespace

absl::StatusOr<Packet> Packet::Make(FrameType type, uint64_t id,
                                    const Message& message, size_t inline_limit,
                                    const DescriptorPtr& socket) try {
  Packet packet;
  std::string table;
  for (const Attachment& attachment : message.attachments) {
    if (attachment.handle) {
      TINE_ASSIGN_OR_RETURN(
          const Handle packed,
          PackHandle(*attachment.handle, socket, packet.sent_flags));
      AddToTable(packed, table, packet);
      if (attachment.storage) packet.storages.push_back(attachment.storage);
    } else {
      TINE_ASSIGN_OR_RETURN(
          const Handle copy,
          CopyToBuffer({Contents(*attachment.storage)}, packet));
      AddToTable(copy, table, packet);
    }
  }
  const size_t size = sizeof(FrameHeader) + table.size() + message.body.size();
  const bool fits = size <= inline_limit;
  packet.bytes.reserve(fits ? size : 0);
  Append(packet.bytes,
         FrameHeader{fits ? FrameHeader::kInline : FrameHeader::kSpilled, type,
                     static_cast<uint32_t>(table.size()), id,
                     message.body.size()});
  if (fits) {
    packet.bytes.append(table).append(message.body);
    return packet;
  }
  TINE_ASSIGN_OR_RETURN(const Handle spill,
                        CopyToBuffer({table, message.body}, packet));
  packet.bytes += spill.metadata;
  packet.descriptors.insert(packet.descriptors.begin(), spill.descriptors[0]);
  return packet;
} catch (const std::bad_alloc&) {
  return OutOfMemoryError();
}

absl::Status AddFrame(std::vector<Packet>& packets, FrameType type, uint64_t id,
                      const Message& message, const DescriptorPtr& socket) try {
  if (packets.empty() || !packets.back().descriptors.empty() ||
      !message.attachments.empty() ||
      packets.back().bytes.size() + sizeof(FrameHeader) + message.body.size() >
          kMaxPacketBytes) {
    TINE_ASSIGN_OR_RETURN(Packet packet, Packet::Make(type, id, message,
                                                      kMaxPacketBytes, socket));
    packets.push_back(std::move(packet));
    return absl::OkStatus();
  }
  std::string& bytes = packets.back().bytes;
  // Before either part is added, so that a failure leaves no half of a frame.
  bytes.reserve(
      std::bit_ceil(bytes.size() + sizeof(FrameHeader) + message.body.size()));
  Append(bytes,
         FrameHeader{.type = type, .id = id, .body_size = message.body.size()});
  bytes += message.body;
  return absl::OkStatus();
} catch (const std::bad_alloc&) {
  return OutOfMemoryError();
}

absl::Status ParsePacket(std::string_view bytes,
                         absl::StatusOr<std::vector<DescriptorPtr>> descriptors,
                         std::vector<Frame>& frames) try {
  while (bytes.find_first_not_of('\0') != std::string_view::npos) {
    FrameHeader header;
    if (!Take(bytes, header)) return Malformed();
    const bool spilled = header.form == FrameHeader::kSpilled;
    const auto table = TakeBytes(bytes, spilled ? 0 : header.table_size);
    const auto rest =
        TakeBytes(bytes, spilled ? sizeof(LeaseMetadata) : header.body_size);
    if (!table || !rest || (!spilled && header.form != FrameHeader::kInline)) {
      return Malformed();
    }
    if (!descriptors.ok()) {
      frames.push_back({header.type, header.id, descriptors.status()});
      continue;
    }
    const auto own = absl::MakeSpan(*descriptors);
    frames.push_back({header.type, header.id, CatchOutOfMemory([&] {
                        return spilled ? OpenSpilled(header, *rest, own)
                                       : OpenMessage(*table, *rest, own);
                      })});
    descriptors->clear();
  }
  return absl::OkStatus();
} catch (const std::bad_alloc&) {
  return OutOfMemoryError();
}

std::optional<FrameType> FirstFrameType(std::string_view start) {
  FrameHeader header;
  if (!Take(start, header)) return std::nullopt;
  return header.type;
}

void UnpackHandles(absl::Span<Frame> frames, const DescriptorPtr& socket,
                   SocketKind kind) {
  for (Frame& frame : frames) {
    if (!frame.message.ok()) continue;
    // Goes on after an error, since each handle has its loan to give back.
    absl::Status status;
    for (Attachment& attachment : frame.message->attachments) {
      if (!attachment.handle) continue;
      status.Update(CatchOutOfMemory(
          [&] { return UnpackHandle(*attachment.handle, socket, kind); }));
    }
    if (!status.ok()) frame.message = std::move(status);
  }
}

size_t FormatTextFrame(FrameType type, std::string_view text,
                       absl::Span<char> out) {
  text = text.substr(0, out.size() - sizeof(FrameHeader));
  const FrameHeader header{.type = type, .body_size = text.size()};
  std::memcpy(out.data(), &header, sizeof header);
  std::memcpy(out.data() + sizeof header, text.data(), text.size());
  return sizeof header + text.size();
}

}  // namespace tine::internal
