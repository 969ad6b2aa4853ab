// The code in docs/channels.md.

#include <algorithm>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tine/tine.h"

absl::Status Produce(const tine::Sender<tine::Tensor>& output, int count) {
  for (int i = 0; i < count; ++i) {
    TINE_ASSIGN_OR_RETURN(auto frame,
                          tine::Tensor::Empty({480, 640}, {.recycled = true}));
    std::ranges::fill(*frame.values<float>(), static_cast<float>(i));
    TINE_RETURN_IF_ERROR(output.Send(std::move(frame)));  // No copy.
  }
  return absl::OkStatus();
}

absl::StatusOr<float> SumOfCorners(const tine::Context& context) {
  TINE_ASSIGN_OR_RETURN(auto channel,
                        tine::MakeChannel<tine::Tensor>({.capacity = 4}));
  TINE_ASSIGN_OR_RETURN(auto child,
                        tine::Launch(context, &Produce, channel.sender, 100));
  channel.sender.Close();  // Or this copy would keep the stream open.

  float sum = 0;
  for (absl::StatusOr<tine::Tensor>& frame : channel.receiver.Messages()) {
    if (!frame.ok()) return frame.status();
    sum += frame->values<const float>()->front();
  }
  // A crash ends the stream too.
  TINE_RETURN_IF_ERROR(child.Join());
  return sum;
}

int main(int argc, char** argv) {
  tine::Init(argc, argv);
  return SumOfCorners(tine::Context()).value() == 4950 ? 0 : 1;
}
