#include "tine/examples/jobs/onnx_batch/plan.h"

#include <algorithm>
#include <cstdint>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "tine/examples/jobs/onnx_batch/model/session.h"
#include "tine/tine.h"

namespace onnx_batch {
namespace {

template <typename... Parts>
absl::Status Invalid(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

const Port* Find(const std::vector<Port>& ports, std::string_view name) {
  const auto found = std::ranges::find(ports, name, &Port::name);
  return found == ports.end() ? nullptr : &*found;
}

bool IsBatchOfNumbers(const Port& port) {
  return port.dtype && !(port.shape && port.shape->empty());
}

bool MayHaveRank(const Port& port, size_t rank) {
  return port.dtype && (!port.shape || port.shape->size() == rank);
}

absl::Status PlanBatchSize(const std::vector<Port>& inputs, Plan& plan) {
  if (inputs.empty()) return Invalid("The model has no inputs");
  Batching& batching = plan.batching;
  batching.batch_size = plan.settings.batch_size;
  for (const Port& input : inputs) {
    const int64_t size = IsBatchOfNumbers(input) && input.shape
                             ? input.shape->front()
                             : kAnySize;
    if (!IsBatchOfNumbers(input) || size == 0 ||
        (size != kAnySize && batching.fixed_batch_size &&
         std::cmp_not_equal(size, batching.batch_size))) {
      return Invalid("Each input of the model must be a tensor of numbers ",
                     "whose first axis is the batch, and ", Describe(input),
                     " is not. Export the model in that form");
    }
    if (size == kAnySize) continue;
    batching.batch_size = size;
    batching.fixed_batch_size = true;
  }
  return absl::OkStatus();
}

absl::Status PlanFeeds(const std::vector<Port>& inputs, Plan& plan) {
  const std::map<std::string, std::string>& named = plan.settings.feeds;
  for (const auto& [input, column] : named) {
    if (Find(inputs, input)) continue;
    return Invalid("--feed names the input ", absl::Utf8SafeCHexEscape(input),
                   ", but the model's are: ", Describe(inputs));
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    const std::string& name = inputs[i].name;
    const std::string column = named.contains(name) ? named.at(name) : name;
    plan.feeds.push_back({.column = column});
    if (name == kIds || column == kIds) plan.ids = i;
    if (name == kMask || name == "input_mask" || column == kMask) {
      plan.batching.mask = i;
    }
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    Feed& feed = plan.feeds[i];
    const bool has_default = feed.column == kMask || feed.column == kTypeIds;
    if (plan.tokenizer && (has_default || feed.column == kIds)) {
      feed.source = Feed::Source::kTokenizer;
    } else if (has_default && plan.ids && plan.ids != i) {
      feed.source = Feed::Source::kColumnOrDefault;
    }
    plan.batching.pad_values.push_back(
        plan.tokenizer && plan.ids == i ? plan.tokenizer->pad_id : 0);
  }
  for (const Port& input : inputs) {
    if (plan.settings.pooling != Pooling::kMean || plan.batching.mask ||
        !absl::StrContainsIgnoreCase(input.name, "mask")) {
      continue;
    }
    return Invalid(
        "--pooling=mean must know which tokens are padding. If the input ",
        Describe(input),
        " says that, name its column attention_mask, and give --feed=",
        absl::Utf8SafeCHexEscape(input.name), "=attention_mask");
  }
  if (plan.tokenizer && !(plan.ids && plan.feeds[*plan.ids].column == kIds)) {
    return Invalid("No input of the model takes the tokenizer's input_ids. ",
                   "Name it with --feed=INPUT=input_ids. The inputs are: ",
                   Describe(inputs));
  }
  return absl::OkStatus();
}

// The output that --pooling or --normalize works on.
absl::StatusOr<Port> EmbeddingOutput(const std::vector<Port>& outputs,
                                     Pooling pooling) {
  if (pooling != Pooling::kNone) {
    for (const Port& output : outputs) {
      if (MayHaveRank(output, 3)) return output;
    }
    return Invalid("--pooling needs an output of batch × tokens × features. ",
                   "Leave it out, since the outputs are: ", Describe(outputs));
  }
  // Not any output of two axes, since BERT's pooler_output is no embedding.
  const Port* named = Find(outputs, "sentence_embedding");
  const Port& output = named ? *named : outputs.front();
  if (MayHaveRank(output, 2)) return output;
  return Invalid("--normalize needs one vector for each row. Add ",
                 "--pooling=mean or cls, or choose with --model_outputs from: ",
                 Describe(outputs));
}

absl::Status PlanOutputs(const std::vector<Port>& all, Plan& plan) {
  std::vector<Port>& outputs = plan.batching.outputs;
  for (const std::string& name : plan.settings.model_outputs) {
    const Port* output = Find(all, name);
    if (output == nullptr) {
      return Invalid("--model_outputs names ", absl::Utf8SafeCHexEscape(name),
                     ", but the model's are: ", Describe(all));
    }
    if (!Find(outputs, name)) outputs.push_back(*output);
  }
  if (outputs.empty()) outputs = all;
  if (outputs.empty()) return Invalid("The model has no outputs");
  if (plan.settings.gives_embedding()) {
    TINE_ASSIGN_OR_RETURN(const Port output,
                          EmbeddingOutput(outputs, plan.settings.pooling));
    outputs = {output};
  }
  const std::string& id = plan.settings.id_column;
  if (plan.settings.gives_embedding() ? id == "embedding"
                                      : Find(outputs, id) != nullptr) {
    return Invalid("--id_column is ", absl::Utf8SafeCHexEscape(id),
                   ", which is also the name of a result. Rename the column, "
                   "or choose another");
  }
  for (const Port& output : outputs) {
    if (IsBatchOfNumbers(output)) continue;
    return Invalid("The output ", Describe(output), " cannot be a column, ",
                   "which needs numbers for each row. Choose others with ",
                   "--model_outputs from: ", Describe(all));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Plan> MakePlan(const Settings& settings) {
  Plan plan;
  plan.settings = settings;
  if (!settings.tokenizer.empty()) {
    TINE_ASSIGN_OR_RETURN(
        plan.tokenizer, ReadTokenizer(settings.tokenizer, settings.max_length));
  }
  TINE_ASSIGN_OR_RETURN(const Session* session,
                        Session::Open(settings.model, settings.threads));
  plan.batching.session = session;
  absl::Status status = PlanBatchSize(session->inputs(), plan);
  status.Update(PlanFeeds(session->inputs(), plan));
  status.Update(PlanOutputs(session->outputs(), plan));
  if (!status.ok()) return status;
  return plan;
}

}  // namespace onnx_batch
