#include "tine/examples/jobs/onnx_batch/model/session.h"

#include <algorithm>
#include <cstddef>
#include <iterator>
#include <string_view>
#include <thread>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "onnxruntime_cxx_api.h"
#include "tine/tine.h"

namespace onnx_batch {
namespace {

struct ElementType {
  ONNXTensorElementDataType onnx;
  tine::DType dtype;
};

constexpr ElementType kElementTypes[] = {
    {ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, tine::DType::kFloat32},
    {ONNX_TENSOR_ELEMENT_DATA_TYPE_DOUBLE, tine::DType::kFloat64},
    {ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16, tine::DType::kFloat16},
    {ONNX_TENSOR_ELEMENT_DATA_TYPE_BFLOAT16, tine::DType::kBFloat16},
    {ONNX_TENSOR_ELEMENT_DATA_TYPE_INT8, tine::DType::kInt8},
    {ONNX_TENSOR_ELEMENT_DATA_TYPE_INT16, tine::DType::kInt16},
    {ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32, tine::DType::kInt32},
    {ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64, tine::DType::kInt64},
    {ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8, tine::DType::kUInt8},
    {ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT16, tine::DType::kUInt16},
    {ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT32, tine::DType::kUInt32},
    {ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT64, tine::DType::kUInt64},
    {ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL, tine::DType::kBool},
};

Port MakePort(std::string name, const Ort::TypeInfo& type) {
  Port port = {.name = std::move(name), .dtype = {}, .shape = {}};
  if (type.GetONNXType() != ONNX_TYPE_TENSOR) return port;
  const auto tensor = type.GetTensorTypeAndShapeInfo();
  const auto* found = std::ranges::find(kElementTypes, tensor.GetElementType(),
                                        &ElementType::onnx);
  if (found != std::end(kElementTypes)) port.dtype = found->dtype;
  if (tensor.HasShape()) port.shape = tensor.GetShape();
  return port;
}

Ort::Value ViewOf(const tine::Tensor& tensor) {
  const auto memory =
      Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault);
  return Ort::Value::CreateTensor(
      memory, tensor.raw_data(), tensor.nbytes(), tensor.shape().data(),
      tensor.shape().size(),
      std::ranges::find(kElementTypes, tensor.dtype(), &ElementType::dtype)
          ->onnx);
}

absl::StatusOr<tine::Tensor> TensorOf(Ort::Value value, tine::DType dtype) {
  const auto owner = std::make_shared<Ort::Value>(std::move(value));
  const auto info = owner->GetTensorTypeAndShapeInfo();
  if (info.GetElementCount() == 0) {
    return tine::Tensor::Empty(info.GetShape(), {.dtype = dtype});
  }
  return tine::Tensor::Wrap(owner->GetTensorMutableRawData(), info.GetShape(),
                            {.dtype = dtype, .owner = owner});
}

// The message on one line. It may quote names from the model.
std::string Cause(const Ort::Exception& error) {
  std::string text = error.what();
  std::ranges::replace_if(text, absl::ascii_iscntrl, ' ');
  absl::RemoveExtraAsciiWhitespace(&text);
  return text;
}

// A thread that ONNX Runtime asked for while it made the session.
struct DeferredThread {
  OrtThreadWorkerFn function;
  void* argument;
};

// ONNX Runtime's pool works without its threads too, since the caller takes
// back any work that no thread has begun. So they can start after a fork.
OrtCustomThreadHandle DeferThread(void* threads, OrtThreadWorkerFn function,
                                  void* argument) {
  static constexpr OrtCustomHandleType kHandle = {};
  static_cast<std::vector<DeferredThread>*>(threads)->push_back(
      {function, argument});
  return &kHandle;
}

}  // namespace

struct Session::Runtime {
  // Errors come back as exceptions, so to log them would say each one twice.
  Ort::Env environment = Ort::Env(ORT_LOGGING_LEVEL_FATAL);
  std::vector<DeferredThread> threads;
  Ort::Session session = Ort::Session(nullptr);
};

std::string Describe(const Port& port) {
  std::string text = absl::StrCat(
      absl::Utf8SafeCHexEscape(port.name), " ",
      port.dtype ? tine::DTypeName(*port.dtype) : "(not a tensor of numbers)");
  if (!port.dtype || !port.shape) return text;
  const auto append_size = [](std::string* out, int64_t size) {
    absl::StrAppend(out, size == kAnySize ? "?" : absl::StrCat(size));
  };
  return absl::StrCat(text, "[", absl::StrJoin(*port.shape, ", ", append_size),
                      "]");
}

std::string Describe(const std::vector<Port>& ports) {
  return absl::StrJoin(ports, ", ", [](std::string* out, const Port& port) {
    out->append(Describe(port));
  });
}

absl::StatusOr<const Session*> Session::Open(const std::filesystem::path& path,
                                             int threads) try {
  std::unique_ptr<Session> result(new Session());
  result->runtime_ = std::make_shared<Runtime>();
  Runtime& runtime = *result->runtime_;
  runtime.environment.DisableTelemetryEvents();

  Ort::SessionOptions options;
  options.SetIntraOpNumThreads(threads)
      .SetCustomCreateThreadFn(&DeferThread)
      .SetCustomThreadCreationOptions(&runtime.threads)
      .SetCustomJoinThreadFn([](OrtCustomThreadHandle) {});
  // A plan of memory serves one shape of batch, and those vary.
  options.DisableMemPattern();
  // The arena would keep each weight that prepacking has replaced.
  options.AddConfigEntry("session.use_device_allocator_for_initializers", "1");
  runtime.session = Ort::Session(runtime.environment, path.c_str(), options);

  const Ort::Session& session = runtime.session;
  for (const std::string& name : session.GetInputNames()) {
    result->inputs_.push_back(
        MakePort(name, session.GetInputTypeInfo(result->inputs_.size())));
  }
  for (const std::string& name : session.GetOutputNames()) {
    result->outputs_.push_back(
        MakePort(name, session.GetOutputTypeInfo(result->outputs_.size())));
  }
  return result.release();
} catch (const Ort::Exception& error) {
  return absl::InvalidArgumentError(absl::StrCat(
      "--model must be an ONNX file, with any external data beside it. ",
      "ONNX Runtime ", Ort::GetVersionString(), " says: ", Cause(error)));
}

void Session::StartThreads() const {
  for (const DeferredThread& thread : runtime_->threads) {
    std::thread(thread.function, thread.argument).detach();
  }
}

absl::StatusOr<std::vector<tine::Tensor>> Session::Run(
    const std::vector<tine::Tensor>& inputs,
    const std::vector<Port>& wanted) const try {
  const auto names_of = [](const std::vector<Port>& ports) {
    std::vector<const char*> names;
    names.reserve(ports.size());
    for (const Port& port : ports) names.push_back(port.name.c_str());
    return names;
  };
  std::vector<Ort::Value> views;
  std::ranges::transform(inputs, std::back_inserter(views), ViewOf);
  std::vector<Ort::Value> values = runtime_->session.Run(
      Ort::RunOptions(nullptr), names_of(inputs_).data(), views.data(),
      views.size(), names_of(wanted).data(), wanted.size());

  std::vector<tine::Tensor> outputs;
  for (size_t i = 0; i < values.size(); ++i) {
    TINE_ASSIGN_OR_RETURN(const auto output,
                          TensorOf(std::move(values[i]), *wanted[i].dtype));
    outputs.push_back(output);
  }
  return outputs;
} catch (const Ort::Exception& error) {
  return absl::InvalidArgumentError("The model failed: " + Cause(error));
}

}  // namespace onnx_batch
