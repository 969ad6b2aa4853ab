// Tries each assumption under "Unconfirmed" in docs/cuda.md by itself, straight
// on the driver, and prints what the driver did. The numbers are the page's.
//
//   assumptions [NUMBER...]

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdint>
#include <functional>
#include <stdexcept>
#include <string>
#include <thread>

#include "absl/strings/str_cat.h"
#include "assumptions_harness.h"

namespace tine::assumptions {
namespace {

using absl::StrCat;
using std::chrono::milliseconds;
using Clock = std::chrono::steady_clock;
using Word = std::atomic<uint64_t>;

constexpr size_t kPage = 4096;
constexpr size_t kBlock = 2 << 20;

int64_t MillisecondsSince(Clock::time_point start) {
  return (Clock::now() - start) / milliseconds(1);
}

CUdeviceptr Allocate(size_t size, int32_t value) {
  CUdeviceptr base = 0;
  MUST(cuMemAlloc, &base, size);
  QueueFill(nullptr, base, 1, value);
  MUST(cuCtxSynchronize);
  return base;
}

CUipcMemHandle HandleOf(CUdeviceptr base) {
  CUipcMemHandle handle{};
  MUST(cuIpcGetMemHandle, &handle, base);
  return handle;
}

CUdeviceptr Open(const CUipcMemHandle& handle) {
  CUdeviceptr base = 0;
  MUST(cuIpcOpenMemHandle, &base, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
  return base;
}

// A partner's body: sends the handle of a block that holds 7.
void LendABlock(Partner& probe) {
  StartGpu();
  probe.Send(HandleOf(Allocate(kBlock, 7)));
}

// One block of the virtual memory API, mapped.
struct Virtual {
  // New memory, or that behind `fd`.
  explicit Virtual(int fd = -1) {
    constexpr auto kType = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    CUmemAllocationProp properties{};
    properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.requestedHandleTypes = kType;
    properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    if (fd < 0) {
      MUST(cuMemCreate, &memory, kBlock, &properties, 0);
      MUST(cuMemExportToShareableHandle, &file, memory, kType, 0);
    } else {
      // NOLINTNEXTLINE(*-no-int-to-ptr)
      void* as_pointer = reinterpret_cast<void*>(intptr_t{fd});
      MUST(cuMemImportFromShareableHandle, &memory, as_pointer, kType);
    }
    const CUmemAccessDesc access{properties.location,
                                 CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    MUST(cuMemAddressReserve, &base, kBlock, 0, 0, 0);
    MUST(cuMemMap, base, kBlock, 0, memory, 0);
    MUST(cuMemSetAccess, base, kBlock, &access, 1);
  }

  void Free() const {
    MUST(cuMemUnmap, base, kBlock);
    MUST(cuMemAddressFree, base, kBlock);
    MUST(cuMemRelease, memory);
  }

  CUmemGenericAllocationHandle memory = 0;
  CUdeviceptr base = 0;
  int file = -1;
};

// A page of a memory file, which forked processes share.
Word* MakeSharedPage() {
  const int fd = memfd_create("page", 0);
  void* page =
      ftruncate(fd, kPage) != 0
          ? MAP_FAILED
          : mmap(nullptr, kPage, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  if (page == MAP_FAILED) throw std::runtime_error("no memory file");
  return static_cast<Word*>(page);
}

CUresult Register(Word* page) {
  return CU(cuMemHostRegister)(
      page, kPage, CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP);
}

// Registers `page`, and returns the GPU's address for it.
CUdeviceptr MapForGpu(Word* page) {
  Must(Register(page), "cuMemHostRegister");
  CUdeviceptr address = 0;
  MUST(cuMemHostGetDevicePointer, &address, page, 0);
  return address;
}

bool IsSetWithin(const Word& word, milliseconds limit) {
  const Clock::time_point start = Clock::now();
  while (word == 0 && Clock::now() - start < limit) {
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  }
  return word != 0;
}

Finding LockLastsInASocket() {
  const int file = memfd_create("ledger", 0);
  int opening = open(StrCat("/proc/self/fd/", file).c_str(), O_RDWR);
  const auto ask = [](int fd, int command) {
    struct flock byte{};
    byte.l_type = F_WRLCK;
    byte.l_len = 1;
    if (fcntl(fd, command, &byte) != 0) {
      throw std::runtime_error("no OFD locks");
    }
    return byte.l_type != F_UNLCK;
  };
  bool in_socket = false;
  {
    Partner reader([&](Partner& probe) {
      close(opening);
      probe.Send(true);
    });
    reader.Receive<bool>();
    ask(opening, F_OFD_SETLK);
    reader.Send(true, opening);
    close(opening);
    in_socket = ask(file, F_OFD_GETLK);
  }
  const bool afterwards = ask(file, F_OFD_GETLK);
  return {in_socket && !afterwards,
          StrCat(in_socket ? "held" : "not held", " in the socket, and ",
                 afterwards ? "held" : "not held", " once it was closed")};
}

Finding DefaultStreamIsBusyWithOthers() {
  StartGpu();
  const CUdeviceptr memory = Allocate(kBlock, 0);
  CUstream stream = nullptr;
  MUST(cuStreamCreate, &stream, CU_STREAM_DEFAULT);
  const CUresult before = CU(cuStreamQuery)(nullptr);
  QueueFill(stream, memory, 1, 1, milliseconds(300));
  const CUresult during = CU(cuStreamQuery)(nullptr);
  return {before == CUDA_SUCCESS && during == CUDA_ERROR_NOT_READY,
          StrCat(NameOf(before), " before the work, and ", NameOf(during),
                 " during it")};
}

Finding MemoryFileCanBePinned() {
  StartGpu();
  const CUresult result = Register(MakeSharedPage());
  return {result == CUDA_SUCCESS, NameOf(result)};
}

Finding PinnedPagesReachAForkedChild() {
  StartGpu();
  Word* page = MakeSharedPage();
  Must(Register(page), "cuMemHostRegister");
  const int advice = madvise(page, kPage, MADV_DOFORK);
  const pid_t pid = fork();
  if (pid == 0) {
    *page = 1;
    _exit(0);
  }
  int status = 0;
  waitpid(pid, &status, 0);
  return {*page == 1, StrCat("madvise gave ", advice,
                             ", and the child ended with status ", status)};
}

// A partner's body: fills the probe's memory slowly, and then sets `page`.
std::function<void(Partner&)> FillThenWrite(Word* page, bool dies) {
  return [=](Partner& probe) {
    StartGpu();
    int fd = -1;
    probe.Receive<bool>(&fd);
    const Virtual memory(fd);
    const CUdeviceptr word = MapForGpu(page);
    QueueFill(nullptr, memory.base, 1, 1, milliseconds(300));
    MUST(cuStreamWriteValue64, nullptr, word, 1, CU_STREAM_WRITE_VALUE_DEFAULT);
    probe.Send(true);
    if (dies) raise(SIGKILL);
  };
}

Virtual LendZero(Partner& partner) {
  StartGpu();
  const Virtual memory;
  QueueFill(nullptr, memory.base, 1, 0);
  MUST(cuCtxSynchronize);
  partner.Send(true, memory.file);
  return memory;
}

Finding WriteFollowsTheWork() {
  Word* page = MakeSharedPage();
  Partner sender(FillThenWrite(page, /*dies=*/false));
  const Virtual memory = LendZero(sender);
  sender.Receive<bool>();
  const Clock::time_point start = Clock::now();
  if (!IsSetWithin(*page, milliseconds(3000))) {
    return {false, "no write in 3 s"};
  }
  const int64_t waited = MillisecondsSince(start);
  const bool done = Read(memory.base) == 1;
  return {done, StrCat("written after ", waited, " ms, with the kernel's data ",
                       done ? "there" : "missing")};
}

Finding KilledWriteDoesNotOvertake() {
  Word* page = MakeSharedPage();
  Partner sender(FillThenWrite(page, /*dies=*/true));
  const Virtual memory = LendZero(sender);
  sender.Receive<bool>();
  if (!IsSetWithin(*page, milliseconds(1000))) return {true, "never written"};
  const bool done = Read(memory.base) == 1;
  return {done, done ? "written, after the work" : "written without the work"};
}

Finding KilledKernelsStopSoon() {
  Partner borrower([](Partner& probe) {
    StartGpu();
    int fd = -1;
    probe.Receive<bool>(&fd);
    const Virtual memory(fd);
    for (int i = 0; i < 500; ++i) {
      QueueFill(nullptr, memory.base, 1, 1, milliseconds(10));
    }
    probe.Send(true);
  });
  const Virtual memory = LendZero(borrower);
  borrower.Receive<bool>();
  borrower.Kill();
  const Clock::time_point start = Clock::now();
  int64_t last = -1;
  while (MillisecondsSince(start) < 2300) {
    QueueFill(nullptr, memory.base, 1, 0);
    MUST(cuCtxSynchronize);
    const int64_t cleared = MillisecondsSince(start);
    std::this_thread::sleep_for(milliseconds(20));
    if (Read(memory.base) != 0) last = cleared;
  }
  return {last < 2000,
          last < 0 ? "no write after its descriptors were closed"
                   : StrCat("a write ", last, " ms after they were closed")};
}

Finding DescriptorCanBeImportedAgain() {
  Partner lender([](Partner& probe) {
    StartGpu();
    const Virtual memory;
    QueueFill(nullptr, memory.base, 1, 7);
    MUST(cuCtxSynchronize);
    probe.Send(true, memory.file);
  });
  StartGpu();
  int fd = -1;
  lender.Receive<bool>(&fd);
  Virtual(fd).Free();
  lender.Kill();
  const int32_t value = Read(Virtual(fd).base);
  return {value == 7, StrCat("read ", value, " where 7 was written")};
}

Finding SmallAllocationsOpenApart() {
  Partner lender([](Partner& probe) {
    StartGpu();
    const CUdeviceptr one = Allocate(512, 1);
    const CUdeviceptr two = Allocate(512, 2);
    probe.Send(one >> 21U == two >> 21U);
    probe.Send(std::array{HandleOf(one), HandleOf(two)});
  });
  StartGpu();
  const bool together = lender.Receive<bool>();
  const auto handles = lender.Receive<std::array<CUipcMemHandle, 2>>();
  const CUdeviceptr first = Open(handles[0]);
  const CUdeviceptr second = Open(handles[1]);
  const int32_t one = Read(first);
  MUST(cuIpcCloseMemHandle, first);
  const int32_t two = Read(second);
  return {one == 1 && two == 2,
          StrCat("read ", one, ", and after closing that ", two,
                 ", where 1 and 2 were written; the two ",
                 together ? "shared" : "did not share", " 2 MiB")};
}

Finding ClosingADeadLendersHandleIsHarmless() {
  Partner lender(&LendABlock);
  StartGpu();
  const CUdeviceptr base = Open(lender.Receive<CUipcMemHandle>());
  lender.Kill();
  std::this_thread::sleep_for(milliseconds(300));
  const CUresult closed = CU(cuIpcCloseMemHandle)(base);
  return {Read(Allocate(kBlock, 1)) == 1,
          StrCat("closing gave ", NameOf(closed), ", and CUDA worked on")};
}

Finding FreeingUnderAnIdleBorrowerIsHarmless() {
  Partner lender([](Partner& probe) {
    StartGpu();
    const CUdeviceptr base = Allocate(kBlock, 7);
    probe.Send(HandleOf(base));
    probe.Receive<bool>();
    const CUresult freed = CU(cuMemFree)(base);
    probe.Send(HandleOf(Allocate(kBlock, 8)));
    probe.Send(freed);
  });
  StartGpu();
  const CUdeviceptr base = Open(lender.Receive<CUipcMemHandle>());
  lender.Send(true);
  const auto next = lender.Receive<CUipcMemHandle>();
  const auto freed = lender.Receive<CUresult>();
  const CUresult closed = CU(cuIpcCloseMemHandle)(base);
  const int32_t value = Read(Open(next));
  return {freed == CUDA_SUCCESS && value == 8,
          StrCat("freeing gave ", NameOf(freed), ", closing ", NameOf(closed),
                 ", and the next allocation read ", value, " for 8")};
}

Finding RangeOf(CUdeviceptr base) {
  CUdeviceptr start = 0;
  size_t size = 0;
  const CUresult result = CU(cuMemGetAddressRange)(&start, &size, base + kPage);
  return {
      result == CUDA_SUCCESS && start <= base && start + size >= base + kBlock,
      StrCat(NameOf(result), ": ", size, " bytes from ",
             static_cast<int64_t>(start - base), ", for ", kBlock, " from 0")};
}

Finding ManagedMemoryHasARange() {
  StartGpu();
  CUdeviceptr base = 0;
  MUST(cuMemAllocManaged, &base, kBlock, CU_MEM_ATTACH_GLOBAL);
  return RangeOf(base);
}

Finding PooledMemoryHasARange() {
  StartGpu();
  CUdeviceptr base = 0;
  MUST(cuMemAllocAsync, &base, kBlock, nullptr);
  return RangeOf(base);
}

Finding OpenedMemoryHasARange() {
  Partner lender(&LendABlock);
  StartGpu();
  return RangeOf(Open(lender.Receive<CUipcMemHandle>()));
}

Finding OddPitchWorksOrIsInvalid() {
  StartGpu();
  const CUdeviceptr base = Allocate(kBlock, 0);
  QueueFill(nullptr, base, 100, 5);
  CUDA_MEMCPY2D copy{};
  copy.srcMemoryType = copy.dstMemoryType = CU_MEMORYTYPE_DEVICE;
  copy.srcDevice = base;
  copy.srcPitch = 12;
  copy.dstDevice = base + kPage;
  copy.dstPitch = 20;
  copy.WidthInBytes = 4;
  copy.Height = 3;
  const CUresult result = CU(cuMemcpy2DAsync)(&copy, nullptr);
  const bool copied = Read(base + kPage + 40) == 5;
  return {result == CUDA_SUCCESS ? copied : result == CUDA_ERROR_INVALID_VALUE,
          StrCat(NameOf(result), copied ? ", and copied" : ", and no copy")};
}

// Runs `call` on a thread in relaxed mode, while this one captures a graph.
Finding LeavesACaptureWhole(const std::function<void()>& call) {
  CUcontext context = nullptr;
  CUstream stream = nullptr;
  MUST(cuCtxGetCurrent, &context);
  MUST(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
  MUST(cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
  std::string error;
  std::thread([&] {
    try {
      CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
      MUST(cuCtxSetCurrent, context);
      MUST(cuThreadExchangeStreamCaptureMode, &mode);
      call();
    } catch (const std::runtime_error& thrown) {
      error = StrCat(thrown.what(), ", and ");
    }
  }).join();
  CUgraph graph = nullptr;
  const CUresult ended = CU(cuStreamEndCapture)(stream, &graph);
  return {error.empty() && ended == CUDA_SUCCESS,
          StrCat(error, "the capture ended with ", NameOf(ended))};
}

Finding UnmappingLeavesACaptureWhole() {
  StartGpu();
  const Virtual memory;
  return LeavesACaptureWhole([&] { memory.Free(); });
}

Finding FreeingLeavesACaptureWhole() {
  StartGpu();
  const CUdeviceptr base = Allocate(kBlock, 0);
  return LeavesACaptureWhole([&] { MUST(cuMemFree, base); });
}

Finding ClosingLeavesACaptureWhole() {
  Partner lender(&LendABlock);
  StartGpu();
  const CUdeviceptr base = Open(lender.Receive<CUipcMemHandle>());
  return LeavesACaptureWhole([&] { MUST(cuIpcCloseMemHandle, base); });
}

// Queues a kernel that fails, but not before the caller has queued more.
void QueueLateTrap() {
  QueueFill(nullptr, Allocate(kBlock, 0), 1, 1, milliseconds(200));
  QueueTrap();
}

Finding NoWriteAfterAFailedKernel() {
  StartGpu();
  Word* page = MakeSharedPage();
  const CUdeviceptr word = MapForGpu(page);
  QueueLateTrap();
  MUST(cuStreamWriteValue64, nullptr, word, 1, CU_STREAM_WRITE_VALUE_DEFAULT);
  const CUresult result = CU(cuCtxSynchronize)();
  const bool written = IsSetWithin(*page, milliseconds(300));
  return {
      result != CUDA_SUCCESS && !written,
      StrCat(written ? "written" : "not written", " after ", NameOf(result))};
}

Finding QueryReportsAFailedKernel() {
  StartGpu();
  CUevent event = nullptr;
  MUST(cuEventCreate, &event, CU_EVENT_DISABLE_TIMING);
  QueueLateTrap();
  MUST(cuEventRecord, event, nullptr);
  const Clock::time_point start = Clock::now();
  CUresult result = CUDA_ERROR_NOT_READY;
  while (result == CUDA_ERROR_NOT_READY && MillisecondsSince(start) < 6000) {
    std::this_thread::sleep_for(milliseconds(1));
    result = CU(cuEventQuery)(event);
  }
  const bool sticky = result == CUDA_ERROR_ASSERT ||
                      result == CUDA_ERROR_ILLEGAL_ADDRESS ||
                      (result >= CUDA_ERROR_HARDWARE_STACK_ERROR &&
                       result <= CUDA_ERROR_LAUNCH_FAILED);
  return {sticky,
          StrCat(NameOf(result), " after ", MillisecondsSince(start), " ms")};
}

// Those that make a kernel fail come last.
constexpr Assumption kAssumptions[] = {
    {"A sandbox's kernel keeps an `F_OFD_SETLK` lock for just as long as its "
     "descriptor is in a socket.",
     &LockLastsInASocket},
    {"`cuStreamQuery` calls the default stream busy while a stream that it "
     "waits for is.",
     &DefaultStreamIsBusyWithOthers},
    {"`cuMemHostRegister` takes the pages of a memfd.", &MemoryFileCanBePinned},
    {"`MADV_DOFORK` keeps pinned pages for a forked child.",
     &PinnedPagesReachAForkedChild},
    {"Another process that sees a `cuStreamWriteValue64` in such a page also "
     "sees the work ahead of it.",
     &WriteFollowsTheWork},
    {"A killed process's queued write never runs without the work ahead of it.",
     &KilledWriteDoesNotOvertake},
    {"A killed process's kernels stop within two seconds of its descriptors "
     "closing.",
     &KilledKernelsStopSoon},
    {"A descriptor for virtual memory can be imported again after its first "
     "import is released.",
     &DescriptorCanBeImportedAgain},
    {"Two small allocations that share 2 MiB can be opened and closed apart by "
     "legacy IPC.",
     &SmallAllocationsOpenApart},
    {"Closing a dead process's legacy handle is harmless.",
     &ClosingADeadLendersHandleIsHarmless},
    {"Freeing memory that another process has open, and never touches again, "
     "is harmless.",
     &FreeingUnderAnIdleBorrowerIsHarmless},
    {"`cuMemGetAddressRange` gives the range of managed memory.",
     &ManagedMemoryHasARange},
    {"`cuMemGetAddressRange` gives the range of memory from a pool.",
     &PooledMemoryHasARange},
    {"`cuMemGetAddressRange` gives the range of memory opened by legacy IPC.",
     &OpenedMemoryHasARange},
    {"`cuMemcpy2DAsync` takes an odd pitch, or gives "
     "`CUDA_ERROR_INVALID_VALUE`.",
     &OddPitchWorksOrIsInvalid},
    {"In relaxed mode, unmapping virtual memory leaves another thread's graph "
     "capture whole.",
     &UnmappingLeavesACaptureWhole},
    {"In relaxed mode, `cuMemFree` leaves another thread's graph capture "
     "whole.",
     &FreeingLeavesACaptureWhole},
    {"In relaxed mode, `cuIpcCloseMemHandle` leaves another thread's graph "
     "capture whole.",
     &ClosingLeavesACaptureWhole},
    {"A write that is queued behind a kernel that fails never runs.",
     &NoWriteAfterAFailedKernel},
    {"`cuEventQuery` alone comes to report a kernel that failed, as a sticky "
     "error.",
     &QueryReportsAFailedKernel},
};

}  // namespace
}  // namespace tine::assumptions

int main(int argc, char** argv) {
  return tine::assumptions::TryAll(tine::assumptions::kAssumptions,
                                   {argv + 1, argv + argc});
}
