// Streams and events. Work runs only when something waits for it.

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdint>
#include <cstdlib>
#include <deque>
#include <map>
#include <memory>
#include <thread>
#include <utility>
#include <vector>

#include "tine/tests/fake_cuda/fake_cuda.h"
#include "tine/tests/fake_cuda/memory.h"
#include "tine/tests/fake_cuda/state.h"

struct CUstream_st {
  CUcontext context = nullptr;
  bool is_default = false;
  // Whether it takes turns with the default stream.
  bool blocking = true;
  bool destroyed = false;
  std::deque<tine::fake_cuda::Work> queue = {};
  uint64_t queued = 0;
  uint64_t started = 0;
  CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
  bool captures_globally = false;
};

namespace tine::fake_cuda {
namespace {

// The moment when a stream has run its first `count` pieces of work.
struct Point {
  CUstream stream = nullptr;
  uint64_t count = 0;

  bool reached() const { return !stream || stream->started >= count; }
};

}  // namespace
}  // namespace tine::fake_cuda

struct CUevent_st {
  CUcontext context = nullptr;
  CUstream stream = nullptr;
  uint64_t count = 0;
  int polls = 0;
  bool captured = false;
};

namespace tine::fake_cuda {
namespace {

using Clock = std::chrono::steady_clock;

// Asking this often about one event counts as waiting for it.
constexpr int kPollsThatWait = 200;

struct Queues {
  std::deque<CUstream_st> streams;
  std::map<CUevent, std::unique_ptr<CUevent_st>> events;
  CUcontext running = nullptr;
  bool serving = false;
  // The queued writes to host memory, each with the time at which it is run.
  std::deque<std::pair<Clock::time_point, Point>> writes;
};

thread_local CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

// Invalidates the captures on the streams that `conflicts` picks.
template <typename Predicate>
CUresult BreakCaptures(CUresult error, Predicate conflicts) {
  CUresult result = CUDA_SUCCESS;
  for (CUstream_st& stream : The<Queues>().streams) {
    if (stream.capture != CU_STREAM_CAPTURE_STATUS_NONE && conflicts(stream)) {
      stream.capture = CU_STREAM_CAPTURE_STATUS_INVALIDATED;
      result = error;
    }
  }
  return result;
}

bool TakeTurns(const CUstream_st& a, const CUstream_st& b) {
  return a.context == b.context && a.blocking && b.blocking &&
         a.is_default != b.is_default && !a.destroyed && !b.destroyed;
}

// The default stream cannot be used while one that it waits for is captured.
CUresult CheckUsable(CUstream stream) {
  if (stream == nullptr) return CUDA_ERROR_INVALID_HANDLE;
  return BreakCaptures(
      CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
      [&](const CUstream_st& other) { return TakeTurns(*stream, other); });
}

// Whether work queued on `stream` now would have to wait.
bool IsBusy(CUstream stream) {
  return std::ranges::any_of(
      The<Queues>().streams, [&](const CUstream_st& other) {
        return !other.queue.empty() &&
               (&other == stream ||
                (stream->is_default && TakeTurns(*stream, other)));
      });
}

Point PointOf(const CUevent_st& event) { return {event.stream, event.count}; }

// Null unless it is a live stream of the current context.
CUstream Resolve(CUstream handle) {
  const bool wants_default = handle == nullptr || handle == CU_STREAM_LEGACY;
  auto& streams = The<Queues>().streams;
  for (CUstream_st& stream : streams) {
    if (stream.context == CurrentContext() && !stream.destroyed &&
        (wants_default ? stream.is_default : &stream == handle)) {
      return &stream;
    }
  }
  if (!wants_default) return nullptr;
  return &streams.emplace_back(CurrentContext(), /*is_default=*/true);
}

CUresult RunTo(Point point) {
  while (!point.reached() && StickyError() == CUDA_SUCCESS) {
    const Work work = std::move(point.stream->queue.front());
    point.stream->queue.pop_front();
    ++point.stream->started;
    CUcontext outer =
        std::exchange(The<Queues>().running, point.stream->context);
    Spoil(work());
    The<Queues>().running = outer;
    RunLateWrites();
  }
  return StickyError();
}

Point Push(CUstream stream, Work work) {
  std::vector<Point> before;
  for (CUstream_st& other : The<Queues>().streams) {
    if (TakeTurns(*stream, other) && !other.queue.empty()) {
      before.push_back({&other, other.queued});
    }
  }
  stream->queue.emplace_back([before, work = std::move(work)] {
    for (const Point point : before) RunTo(point);
    return StickyError() == CUDA_SUCCESS ? work() : StickyError();
  });
  return {stream, ++stream->queued};
}

bool IsEvent(CUevent event) { return The<Queues>().events.contains(event); }

CUevent AddEvent(CUevent_st event) {
  auto owned = std::make_unique<CUevent_st>(event);
  CUevent handle = owned.get();
  The<Queues>().events[handle] = std::move(owned);
  return handle;
}

// Runs the work whose effects other processes can see.
void ServeOtherProcesses() {
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, nullptr);
  while (true) {
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
    const Call call(__func__, Needs::kInit);
    RunLateWrites();
    auto& writes = The<Queues>().writes;
    for (; !writes.empty() && writes.front().first <= Clock::now();
         writes.pop_front()) {
      RunTo(writes.front().second);
    }
  }
}

}  // namespace

CUresult Enqueue(CUstream stream, Work work) {
  FAKE_CALL(kContext);
  stream = Resolve(stream);
  if (const CUresult result = CheckUsable(stream)) return result;
  if (stream->capture == CU_STREAM_CAPTURE_STATUS_NONE) {
    Push(stream, std::move(work));
  }
  return CUDA_SUCCESS;
}

CUresult CheckCaptures() {
  if (capture_mode != CU_STREAM_CAPTURE_MODE_GLOBAL) return CUDA_SUCCESS;
  return BreakCaptures(
      CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
      [](const CUstream_st& stream) { return stream.captures_globally; });
}

void StartBackgroundWork() {
  if (!std::exchange(The<Queues>().serving, true)) {
    std::thread(&ServeOtherProcesses).detach();
  }
}

CUcontext RunningContext() { return The<Queues>().running; }

CUresult Finish(CUstream stream) {
  stream = Resolve(stream);
  if (stream == nullptr) return CUDA_ERROR_INVALID_HANDLE;
  return RunTo({stream, stream->queued});
}

CUresult FinishContext(CUcontext context) {
  for (CUstream_st& stream : The<Queues>().streams) {
    if (stream.context == context) RunTo({&stream, stream.queued});
  }
  return StickyError();
}

}  // namespace tine::fake_cuda

using namespace tine::fake_cuda;  // NOLINT(google-build-using-namespace)

CUresult cuCtxSynchronize() {
  FAKE_CALL(kContext);
  // No thread's mode allows this.
  const CUresult result = BreakCaptures(
      CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, [](const CUstream_st& stream) {
        return stream.context == CurrentContext();
      });
  return result != CUDA_SUCCESS ? result : FinishContext(CurrentContext());
}
FAKE_OFFER(cuCtxSynchronize, 2000);

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  FAKE_CALL(kContext);
  *stream = &The<Queues>().streams.emplace_back(
      CurrentContext(), /*is_default=*/false,
      /*blocking=*/(flags & CU_STREAM_NON_BLOCKING) == 0);
  return CUDA_SUCCESS;
}
FAKE_OFFER(cuStreamCreate, 2000);

CUresult cuStreamDestroy(CUstream stream) {
  FAKE_CALL(kContext);
  stream = Resolve(stream);
  if (!stream || stream->is_default) return CUDA_ERROR_INVALID_HANDLE;
  stream->destroyed = true;
  return CUDA_SUCCESS;
}
FAKE_OFFER(cuStreamDestroy, 4000);

CUresult cuStreamSynchronize(CUstream stream) {
  FAKE_UNSAFE_CALL(kContext);
  // The default stream also waits for the streams that it takes turns with.
  const CUresult result = Enqueue(stream, [] { return CUDA_SUCCESS; });
  return result != CUDA_SUCCESS ? result : Finish(stream);
}
FAKE_OFFER(cuStreamSynchronize, 2000);

CUresult cuStreamQuery(CUstream stream) {
  FAKE_UNSAFE_CALL(kContext);
  stream = Resolve(stream);
  if (const CUresult result = CheckUsable(stream)) return result;
  if (const CUresult result = BreakCaptures(
          CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
          [&](const CUstream_st& other) { return &other == stream; })) {
    return result;
  }
  return IsBusy(stream) ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS;
}
FAKE_OFFER(cuStreamQuery, 2000);

CUresult cuStreamWriteValue64(CUstream stream, CUdeviceptr pointer,
                              cuuint64_t value, unsigned) {
  FAKE_CALL(kContext);
  if (std::getenv("TINE_FAKE_CUDA_NO_WRITES")) return CUDA_ERROR_NOT_SUPPORTED;
  auto* word = static_cast<std::atomic<uint64_t>*>(PinnedAt(pointer));
  if (word == nullptr || pointer % 8 != 0) return CUDA_ERROR_INVALID_VALUE;
  stream = Resolve(stream);
  if (const CUresult result = CheckUsable(stream)) return result;
  The<Queues>().writes.emplace_back(
      Clock::now() + std::chrono::milliseconds(10), Push(stream, [=] {
        word->store(value);
        return CUDA_SUCCESS;
      }));
  StartBackgroundWork();
  return CUDA_SUCCESS;
}
FAKE_OFFER(cuStreamWriteValue64, 11070);

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
  FAKE_CALL(kContext);
  stream = Resolve(stream);
  if (!stream || stream->is_default) {
    return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  }
  stream->capture = CU_STREAM_CAPTURE_STATUS_ACTIVE;
  stream->captures_globally = mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
  return CUDA_SUCCESS;
}
FAKE_OFFER(cuStreamBeginCapture, 10010);

// The fake makes no graph.
CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  FAKE_CALL(kContext);
  stream = Resolve(stream);
  if (stream == nullptr) return CUDA_ERROR_INVALID_HANDLE;
  *graph = nullptr;
  return std::exchange(stream->capture, CU_STREAM_CAPTURE_STATUS_NONE) ==
                 CU_STREAM_CAPTURE_STATUS_ACTIVE
             ? CUDA_SUCCESS
             : CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
}
FAKE_OFFER(cuStreamEndCapture, 10000);

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  FAKE_CALL(kContext);
  stream = Resolve(stream);
  if (stream == nullptr) return CUDA_ERROR_INVALID_HANDLE;
  for (const CUstream_st& other : The<Queues>().streams) {
    if (other.capture != CU_STREAM_CAPTURE_STATUS_NONE &&
        TakeTurns(*stream, other)) {
      return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
    }
  }
  *status = stream->capture;
  return CUDA_SUCCESS;
}
FAKE_OFFER(cuStreamIsCapturing, 10000);

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  FAKE_CALL(kInit);
  std::swap(*mode, capture_mode);
  return CUDA_SUCCESS;
}
FAKE_OFFER(cuThreadExchangeStreamCaptureMode, 10010);

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void* data) {
  return Enqueue(stream, [=] {
    function(data);
    return CUDA_SUCCESS;
  });
}
FAKE_OFFER(cuLaunchHostFunc, 10000);

CUresult cuEventCreate(CUevent* event, unsigned flags) {
  FAKE_CALL(kContext);
  if ((flags & CU_EVENT_INTERPROCESS) != 0) {
    if ((flags & CU_EVENT_DISABLE_TIMING) == 0) return CUDA_ERROR_INVALID_VALUE;
    close(CreateHeldFile(NewFileName("cuda.shm."), 0));
  }
  *event = AddEvent({.context = CurrentContext()});
  return CUDA_SUCCESS;
}
FAKE_OFFER(cuEventCreate, 2000);

CUresult cuEventDestroy(CUevent event) {
  FAKE_CALL(kInit);
  return The<Queues>().events.erase(event) == 1 ? CUDA_SUCCESS
                                                : CUDA_ERROR_INVALID_HANDLE;
}
FAKE_OFFER(cuEventDestroy, 4000);

CUresult cuEventRecord(CUevent event, CUstream stream) {
  FAKE_CALL(kContext);
  stream = Resolve(stream);
  if (!stream || !IsEvent(event) || event->context != stream->context) {
    return CUDA_ERROR_INVALID_HANDLE;
  }
  if (const CUresult result = CheckUsable(stream)) return result;
  event->captured = stream->capture != CU_STREAM_CAPTURE_STATUS_NONE;
  if (event->captured) return CUDA_SUCCESS;
  // An event behind no work fires at once.
  const bool idle = !IsBusy(stream) && !IsBusy(Resolve(nullptr));
  event->count = Push(stream, [] { return CUDA_SUCCESS; }).count;
  event->stream = stream;
  event->polls = 0;
  if (idle) RunTo(PointOf(*event));
  return CUDA_SUCCESS;
}
FAKE_OFFER(cuEventRecord, 2000);

CUresult cuEventQuery(CUevent event) {
  FAKE_UNSAFE_CALL(kHealth);
  if (!IsEvent(event)) return CUDA_ERROR_INVALID_HANDLE;
  if (event->captured) {
    BreakCaptures(CUDA_ERROR_CAPTURED_EVENT,
                  [](const CUstream_st&) { return true; });
    return CUDA_ERROR_CAPTURED_EVENT;
  }
  if (PointOf(*event).reached()) return CUDA_SUCCESS;
  return ++event->polls < kPollsThatWait ? CUDA_ERROR_NOT_READY
                                         : RunTo(PointOf(*event));
}
FAKE_OFFER(cuEventQuery, 2000);

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned) {
  FAKE_CALL(kContext);
  if (!IsEvent(event)) return CUDA_ERROR_INVALID_HANDLE;
  if (PointOf(*event).reached()) return CheckUsable(Resolve(stream));
  return Enqueue(stream, [point = PointOf(*event)] { return RunTo(point); });
}
FAKE_OFFER(cuStreamWaitEvent, 3020);
