#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <string_view>
#include <utility>
#include <variant>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "tine/core/os/internal/atomic_file.h"
#include "tine/core/os/internal/status.h"
#include "tine/launcher/batch/internal/batch_function.h"
#include "tine/launcher/batch/internal/io/archive.h"
#include "tine/launcher/batch/internal/io/digest.h"
#include "tine/launcher/batch/internal/io/files.h"
#include "tine/launcher/batch/internal/io/json_text.h"
#include "tine/launcher/batch/internal/protocol.h"
#include "tine/launcher/process/internal/call/call.h"
#include "tine/serialization/formats/npy.h"

namespace tine::internal::batch {
namespace {

// Takes the fingerprint before it reads the input, so that an input which
// changes in between is done again by the next run.
absl::Status Read(const BatchItem& item, bool takes_tensors, ItemReply& reply,
                  BatchArguments& arguments) {
  auto& [tensors, paths] = arguments;
  if (item.tensor) {
    TINE_ASSIGN_OR_RETURN(reply.input_fingerprint,
                          DigestOfTensor(*item.tensor));
    // As from a file: the function may write to it, and no one else sees that.
    TINE_ASSIGN_OR_RETURN(Tensor copy, item.tensor->Clone());
    tensors.push_back(std::move(copy));
    return absl::OkStatus();
  }
  if (item.member) {
    // Kept from batch to batch, since an archive's list of members may be long.
    // A worker serves one job, on one thread.
    static auto* const last_archive = new LastArchive();
    TINE_ASSIGN_OR_RETURN(const Archive* archive,
                          last_archive->Open(item.path));
    TINE_ASSIGN_OR_RETURN(reply.input_fingerprint,
                          archive->Fingerprint(*item.member));
    TINE_ASSIGN_OR_RETURN(Tensor tensor, archive->Read(*item.member));
    tensors.push_back(std::move(tensor));
    return absl::OkStatus();
  }
  TINE_ASSIGN_OR_RETURN(reply.input_fingerprint, FingerprintOfInput(item.path));
  if (takes_tensors) {
    TINE_ASSIGN_OR_RETURN(Tensor tensor, ReadNpy(item.path));
    tensors.push_back(std::move(tensor));
  } else {
    paths.emplace_back(item.path);
  }
  return absl::OkStatus();
}

absl::Status Write(const BatchItem& item, std::string_view bytes) {
  const std::filesystem::path path = item.output_path;
  TINE_RETURN_IF_ERROR(MakeFolders(path.parent_path()));
  return WriteFileAtomically(path, bytes, {.partial_tag = item.partial_tag});
}

absl::Status Store(const BatchItem& item, absl::StatusOr<BatchValue> value,
                   ItemReply& reply) {
  TINE_RETURN_IF_ERROR(value.status());
  if (std::string* json = std::get_if<std::string>(&*value)) {
    TINE_ASSIGN_OR_RETURN(reply.result, OneLineOfJson(std::move(*json)));
    return absl::OkStatus();
  }
  TINE_ASSIGN_OR_RETURN(const std::string bytes,
                        EncodeNpy(std::get<Tensor>(*value)));
  const absl::Status written = Write(item, bytes);
  reply.stops_job = absl::IsResourceExhausted(written);
  TINE_RETURN_IF_ERROR(written);
  reply.result = FingerprintOfOutput(item.output_path, bytes);
  return absl::OkStatus();
}

}  // namespace
}  // namespace tine::internal::batch

namespace tine::internal {

batch::BatchReply ReadInputs(batch::BatchRequest& request,
                             BatchArguments& arguments) {
  batch::BatchReply replies(request.items.size());
  for (size_t i = 0; i < replies.size(); ++i) {
    replies[i].status = batch::Read(request.items[i], request.takes_tensors,
                                    replies[i], arguments);
    // The item may go on to another worker, which needs only its output's name.
    request.items[i].tensor.reset();
  }
  return replies;
}

absl::StatusOr<batch::BatchReply> StoreResults(
    const std::vector<batch::BatchItem>& items, batch::BatchReply replies,
    BatchValues values) {
  TINE_RETURN_IF_ERROR(values.status());
  const auto wanted = std::ranges::count_if(
      replies, [](const batch::ItemReply& reply) { return reply.status.ok(); });
  if (std::ssize(*values) != wanted) {
    return absl::InvalidArgumentError(absl::StrCat(
        "The batch function gave ", values->size(), " results for ", wanted,
        " inputs. It must give one for each"));
  }
  auto value = values->begin();
  for (size_t i = 0; i < replies.size(); ++i) {
    if (!replies[i].status.ok()) continue;
    replies[i].status = batch::Store(items[i], std::move(*value++), replies[i]);
  }
  return replies;
}

}  // namespace tine::internal
