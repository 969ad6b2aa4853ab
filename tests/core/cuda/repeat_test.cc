// Sending the same GPU memory again, and many tensors that share it.

#include <poll.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstddef>
#include <cstring>
#include <memory>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "gmock/gmock.h"
#include "tine/launcher/channel/channel.h"
#include "tine/tests/core/cuda/gpu_support.h"
#include "tine/tine.h"

// The descriptors that this process has sent.
static std::atomic<int> descriptors_sent{0};

// Stands in for libc's, to count them.
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" ssize_t sendmsg(int socket, const msghdr* header, int flags) {
  if (const cmsghdr* rights = CMSG_FIRSTHDR(header)) {
    descriptors_sent +=
        static_cast<int>((rights->cmsg_len - CMSG_LEN(0)) / sizeof(int));
  }
  return syscall(SYS_sendmsg, socket, header, flags);
}

namespace tine::test {
namespace {

using absl::StatusCode;

const Context kSpawn{.start_method = StartMethod::kSpawn};

class RepeatTest : public testing::TestWithParam<Memory> {
 protected:
  static Memory memory() { return GetParam(); }
};

INSTANTIATE_TEST_SUITE_P(, RepeatTest,
                         testing::Values(Memory::kOwn, Memory::kForeign),
                         [](const auto& each) {
                           return each.param == Memory::kOwn ? "own"
                                                             : "foreign";
                         });

class WrappedTest : public testing::Test {};

// The descriptors of the message that is next, which it leaves unread.
template <typename T>
int DescriptorsInNext(const Receiver<T>& receiver) {
  pollfd next{
      .fd = Must(receiver.PollableFd()), .events = POLLIN, .revents = 0};
  poll(&next, 1, static_cast<int>(absl::ToInt64Milliseconds(kPatience)));
  char byte = 0;
  iovec payload{&byte, 1};
  alignas(cmsghdr) char control[CMSG_SPACE(253 * sizeof(int))] = {};
  msghdr header{};
  header.msg_iov = &payload;
  header.msg_iovlen = 1;
  header.msg_control = control;
  header.msg_controllen = sizeof control;
  if (recvmsg(next.fd, &header, MSG_PEEK | MSG_DONTWAIT) != 1) return -1;
  const cmsghdr* rights = CMSG_FIRSTHDR(&header);
  if (rights == nullptr) return 0;
  std::vector<int> fds((rights->cmsg_len - CMSG_LEN(0)) / sizeof(int));
  std::memcpy(fds.data(), CMSG_DATA(rights), fds.size() * sizeof(int));
  for (const int fd : fds) close(fd);
  return static_cast<int>(fds.size());
}

// How often this process has mapped another's memory; 0 on a real driver.
int Mappings() {
  return IsFake() ? CallsTo("cuMemImportFromShareableHandle") +
                        CallsTo("cuIpcOpenMemHandle")
                  : 0;
}

int DriverCalls() { return IsFake() ? CallsByThisThread() : 0; }

struct Reading {
  int32_t value = 0;
  int descriptors = 0;
  int driver_calls = 0;  // Of Receive alone.
  int mappings = 0;

  static constexpr auto kTineFields =
      std::tuple(&Reading::value, &Reading::descriptors, &Reading::driver_calls,
                 &Reading::mappings);
};

using Tensors = std::vector<Tensor>;

// Drops what it receives.
Reading ReadOne(const Receiver<Tensors>& in) {
  Reading reading{.descriptors = DescriptorsInNext(in)};
  const int before = DriverCalls();
  const Tensors tensors = Must(in.Receive(kPatience));
  reading.driver_calls = DriverCalls() - before;
  reading.value = Must(ValueOf(tensors.back()));
  reading.mappings = Mappings();
  return reading;
}

// A process that has the receiving end, and reads a message when it is told to.
class Reader {
 public:
  explicit Reader(const Receiver<Tensors>& in)
      : process_(Must(
            Launch(kSpawn, &Serve, in, orders_.receiver, readings_.sender))) {}

  Reading Read() {
    Must(orders_.sender.Send(0));
    return Must(readings_.receiver.Receive(kPatience));
  }
  Process<void>& process() { return process_; }

 private:
  static void Serve(const Receiver<Tensors>& in, const Receiver<int>& orders,
                    const Sender<Reading>& out) {
    while (orders.Receive().ok()) Must(out.Send(ReadOne(in)));
  }

  Channel<int> orders_ = Must(MakeChannel<int>());
  Channel<Reading> readings_ = Must(MakeChannel<Reading>());
  Process<void> process_;
};

// A new tensor over the same memory, as an adapter makes for each send.
Tensor WrapAgain(const Tensor& memory, int64_t first, int64_t count,
                 std::shared_ptr<const void> owner) {
  return Must(Tensor::Wrap(
      static_cast<int32_t*>(memory.raw_data()) + first, {count},
      {.dtype = DType::kInt32, .owner = std::move(owner), .device = kGpu}));
}

GPU_TEST_P(RepeatTest, MapsNothingPassesNoDescriptorAndWaitsForNothing) {
  auto channel = Must(MakeChannel<Tensors>());
  Reader reader(channel.receiver);
  const Tensor tensor = Filled(memory(), kMiB, 0);
  Must(channel.sender.Send({tensor}));
  const Reading first = reader.Read();
  EXPECT_GT(first.descriptors, 0);
  for (int32_t round = 1; round < 20; ++round) {
    Fill(tensor, round);
    const int before = DriverCalls();
    Must(channel.sender.Send({tensor}));
    // One query of the stream, and four calls to enter and leave the context.
    EXPECT_LE(DriverCalls() - before, 5);
    const Reading reading = reader.Read();
    EXPECT_EQ(reading.value, round);
    EXPECT_EQ(reading.descriptors, 0);
    EXPECT_EQ(reading.driver_calls, 0);
    EXPECT_EQ(reading.mappings, first.mappings);
  }
  if (IsFake()) {
    EXPECT_EQ(first.mappings, 1);
    EXPECT_EQ(CallsTo("cuStreamWriteValue64"), 0);
  }
  FillSlowly(tensor, 20);
  Must(channel.sender.Send({tensor}));
  const Reading late = reader.Read();
  EXPECT_EQ(std::pair(late.value, late.descriptors), std::pair(20, 0));
}

GPU_TEST_P(RepeatTest, TwoHundredTensorsCostWhatOneDoes) {
  auto channel = Must(MakeChannel<Tensors>());
  Reader reader(channel.receiver);
  const Tensor all = Filled(memory(), 200 * 256, 7);
  Tensors tensors(200);
  for (int round = 0; round < 3; ++round) {
    const int before = DriverCalls();
    for (int i = 0; i < 200; ++i) {
      tensors[i] = WrapAgain(all, i * 256, 256, std::make_shared<Tensor>(all));
    }
    Must(channel.sender.Send(tensors));
    const int calls = DriverCalls() - before;
    const Reading reading = reader.Read();
    EXPECT_EQ(reading.value, 7);
    if (round == 0) continue;
    EXPECT_LE(calls, 5);
    EXPECT_EQ(reading.driver_calls, 0);
    EXPECT_LE(reading.mappings, 1);
    // That of the host buffer in which so long a message travels.
    EXPECT_EQ(reading.descriptors, 1);
  }
}

GPU_TEST_P(RepeatTest, APoolPassesNoDescriptorEitherWay) {
  auto pool = Must(LaunchPool(kSpawn, {.workers = 2, .gpus = {0}}));
  const Tensor tensor = Filled(memory(), 1000, 1);
  const auto answer = [](const Tensor& argument, Memory kind) {
    static const Tensor& result = *new Tensor(Filled(kind, 1000, 0));
    Must(result.CopyFrom(argument));
    return std::tuple(result, descriptors_sent.load(), Mappings());
  };
  // What each worker had sent and mapped, and this process had, by each round.
  std::vector<std::vector<int>> counts;
  for (int32_t round = 0; round < 5; ++round) {
    FillSlowly(tensor, round);
    std::vector<int>& count = counts.emplace_back();
    for (int worker = 0; worker < 2; ++worker) {
      const auto [result, sent, mapped] =
          Must(pool.Submit({.worker = worker}, answer, tensor, memory()).Get());
      EXPECT_EQ(Must(ValueOf(result)), round);
      count.insert(count.end(), {sent, mapped});
    }
    count.insert(count.end(), {descriptors_sent.load(), Mappings()});
  }
  EXPECT_GT(counts[1][0], counts[0][0]);
  EXPECT_EQ(counts[4], counts[1]);
}

// Sends one tensor twice: when the first has been read, with the value 2.
void SendTwice(Memory memory, const Sender<Tensors>& out,
               const Receiver<int>& go, const Sender<int>& sent, bool hang) {
  const Tensor tensor = Filled(memory, kMiB, 1);
  Must(out.Send({tensor}));
  Must(sent.Send(0));
  Must(go.Receive(kPatience));
  Fill(tensor, 2);
  Must(out.Send({tensor}));
  Must(sent.Send(0));
  if (hang) Hang();
}

GPU_TEST_P(RepeatTest, ARepeatOutlivesItsSenderAndReachesANewReader) {
  for (const bool kill : {false, true}) {
    auto channel = Must(MakeChannel<Tensors>());
    auto go = Must(MakeChannel<int>());
    auto sent = Must(MakeChannel<int>());
    auto child = Must(Launch(kSpawn, &SendTwice, memory(), channel.sender,
                             go.receiver, sent.sender, kill));
    Must(sent.receiver.Receive(kPatience));
    EXPECT_EQ(ReadOne(channel.receiver).value, 1);
    Must(go.sender.Send(0));
    Must(sent.receiver.Receive(kPatience));
    Must(kill ? child.Stop(absl::ZeroDuration()) : child.Join(kPatience));
    cuda::ReleaseIdleMemory();
    EXPECT_EQ(DescriptorsInNext(channel.receiver), 0);
    const auto read = [](const Receiver<Tensors>& in) {
      const absl::StatusOr<Tensors> tensors = in.Receive(kPatience);
      return tensors.ok() ? ValueOf(tensors->back()) : tensors.status();
    };
    auto stranger = Must(Launch(kSpawn, read, channel.receiver));
    channel.receiver.Close();
    if (kill && memory() == Memory::kForeign) {
      EXPECT_TRUE(Fails(stranger.Join(), StatusCode::kAborted, "ended with"));
    } else {
      EXPECT_EQ(Must(stranger.Join()), 2);
    }
  }
}

GPU_TEST_P(RepeatTest, ARepeatOutlivesTheReaderThatItWasMeantFor) {
  const int64_t before = FreeBytesAtRest();
  auto channel = Must(MakeChannel<Tensors>());
  {
    Reader first(channel.receiver);
    const Tensor tensor = Filled(memory(), kMiB, 1);
    Must(channel.sender.Send({tensor}));
    first.Read();
    Must(channel.sender.Send({tensor}));
    Must(first.process().Stop(absl::ZeroDuration()));
  }
  cuda::ReleaseIdleMemory();
  Filled(memory(), kMiB, 2);
  const Reading reading = Reader(channel.receiver).Read();
  EXPECT_EQ(std::pair(reading.value, reading.descriptors), std::pair(1, 0));
  EXPECT_TRUE(MemoryComesBack(before));
}

GPU_TEST_P(RepeatTest, EachOfSeveralReadersCanOpenEveryMessage) {
  auto channel = Must(MakeChannel<Tensors>());
  Reader first(channel.receiver);
  Reader second(channel.receiver);
  const Tensor tensor = Filled(memory(), 1000, 0);
  for (int32_t round = 0; round < 6; ++round) {
    Fill(tensor, round);
    Must(channel.sender.Send({tensor}));
    const Reading reading = (round < 3 ? first : second).Read();
    EXPECT_EQ(reading.value, round);
    EXPECT_LE(reading.mappings, 1);
  }
}

GPU_TEST_P(RepeatTest, AReaderThatTheSenderDoesNotKnowOfCanOpenEveryMessage) {
  auto channel = Must(MakeChannel<Tensors>());
  auto go = Must(MakeChannel<int>());
  auto sent = Must(MakeChannel<int>());
  Reader first(channel.receiver);
  auto child = Must(Launch(kSpawn, &SendTwice, memory(), channel.sender,
                           go.receiver, sent.sender, false));
  Must(sent.receiver.Receive(kPatience));
  EXPECT_EQ(first.Read().value, 1);
  Must(go.sender.Send(0));
  Must(child.Join(kPatience));
  EXPECT_EQ(ReadOne(channel.receiver).value, 2);
}

GPU_TEST_P(RepeatTest, ARepeatThatIsNeverSentOrNeverReadGivesItsMemoryBack) {
  const int64_t before = FreeBytesAtRest();
  auto channel = Must(MakeChannel<Tensors>());
  {
    const Tensor tensor = Filled(memory(), 4 * kMiB, 1);
    Must(channel.sender.Send({tensor}));
    ReadOne(channel.receiver);
    Must(channel.sender.Send({tensor}));
    EXPECT_EQ(DescriptorsInNext(channel.receiver), 0);
  }
  cuda::ReleaseIdleMemory();
  EXPECT_LE(FreeBytes(), before - 16 * kMiB + FreeBytesSlack());
  channel.receiver.Close();
  EXPECT_TRUE(MemoryComesBack(before));

  channel = Must(MakeChannel<Tensors>());
  {
    const Tensor tensor = Filled(memory(), 4 * kMiB, 1);
    Must(channel.sender.Send({tensor}));
    ReadOne(channel.receiver);
    shutdown(Must(channel.sender.PollableFd()), SHUT_WR);
    EXPECT_FALSE(channel.sender.Send({tensor}).ok());
  }
  EXPECT_TRUE(MemoryComesBack(before));
}

GPU_TEST_P(RepeatTest, ARepeatCanBeForwardedAndOutlivesTheForwarder) {
  auto in = Must(MakeChannel<Tensors>());
  auto out = Must(MakeChannel<Tensors>());
  const auto forward = [](const Receiver<Tensors>& from,
                          const Sender<Tensors>& to) {
    for (int i = 0; i < 2; ++i) Must(to.Send(Must(from.Receive(kPatience))));
  };
  auto child = Must(Launch(kSpawn, forward, in.receiver, out.sender));
  {
    const Tensor tensor = Filled(memory(), kMiB, 1);
    Must(in.sender.Send({tensor}));
    EXPECT_EQ(ReadOne(out.receiver).value, 1);
    Must(in.sender.Send({tensor}));
  }
  Must(child.Join(kPatience));
  cuda::ReleaseIdleMemory();
  Filled(memory(), kMiB, 2);
  const Reading reading = ReadOne(out.receiver);
  EXPECT_EQ(std::pair(reading.value, reading.descriptors), std::pair(1, 0));
}

GPU_TEST_P(RepeatTest, ALenderGetsBackWhatAnIdleReaderHasMapped) {
  auto channel = Must(MakeChannel<Tensors>());
  Reader reader(channel.receiver);
  Must(channel.sender.Send({Filled(1, 0)}));
  reader.Read();
  // Two do not fit.
  const int64_t count = FreeBytesAtRest() / 4 * 2 / 3;
  const auto allocate = [&] {
    return Tensor::Empty({count}, {.dtype = DType::kInt32, .device = kGpu});
  };
  {
    const Tensor tensor =
        memory() == Memory::kOwn ? Must(allocate()) : UnwrittenForeign(count);
    const Tensor end = Must(tensor.Slice(0, count - 4, count));
    Fill(end, 1);
    Must(channel.sender.Send({end}));
    EXPECT_EQ(reader.Read().value, 1);
  }
  // Each try waits a second for the reader, which is not enough on every
  // machine.
  EXPECT_TRUE(Eventually([&] { return allocate().ok(); }));
  if (IsFake() && memory() == Memory::kForeign) {
    EXPECT_EQ(CallsTo("FreedWhileOpen"), 0);
  }
}

GPU_TEST(WrappedTest, AReaderKeepsOnlySoManyMappings) {
  const rlimit limit{1024, 1024};
  ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &limit), 0);
  auto pool = Must(LaunchPool(kSpawn, {.gpus = {0}}));
  const auto count = [](const Tensor&) { return DescriptorCount(); };
  Tensors tensors(150);
  std::vector<int> descriptors;
  for (Tensor& tensor : tensors) {
    tensor = FilledForeign(1, 0);
    descriptors.push_back(Must(pool.Submit(count, tensor).Get()));
  }
  // 64 mappings and 64 standing leases, and some for a real driver. The count
  // dips whenever the reader drops leases that were recalled.
  EXPECT_LE(std::ranges::max(descriptors), descriptors[0] + 2 * 64 + 32);
}

GPU_TEST(WrappedTest, AnOwnerIsLetGoSoonAfterItsMemoryIsBack) {
  auto channel = Must(MakeChannel<Tensors>());
  Reader reader(channel.receiver);
  const Tensor all = FilledForeign(1000, 1);
  const auto owner = std::make_shared<int>();
  for (int i = 0; i < 100; ++i) {
    Must(channel.sender.Send({WrapAgain(all, i, 10, owner)}));
    EXPECT_LE(reader.Read().mappings, 1);
  }
  EXPECT_TRUE(Eventually([&] { return owner.use_count() == 1; }));
}

GPU_TEST(WrappedTest, SendingARangeOverAndOverKeepsOneOwner) {
  auto channel = Must(MakeChannel<Tensors>({.capacity = 100}));
  const Tensor all = FilledForeign(1000, 1);
  const auto owner = std::make_shared<int>();
  for (int i = 0; i < 100; ++i) {
    Must(channel.sender.Send({WrapAgain(all, 0, 10, owner)}));
  }
  EXPECT_EQ(owner.use_count(), 2);
}

GPU_TEST(WrappedTest, AStoppedReaderCannotKeepWhatItOnlyHasMapped) {
  auto channel = Must(MakeChannel<Tensors>());
  Reader reader(channel.receiver);
  const Tensor all = FilledForeign(1000, 1);
  Must(channel.sender.Send({all}));
  reader.Read();
  ASSERT_EQ(kill(reader.process().pid(), SIGSTOP), 0);
  EXPECT_OK(cuda::WaitForBorrowers(kPatience));
  ASSERT_EQ(kill(reader.process().pid(), SIGCONT), 0);
  Fill(all, 2);
  Must(channel.sender.Send({all}));
  EXPECT_EQ(reader.Read().value, 2);
}

GPU_TEST(WrappedTest, NewMemoryAtAnOldAddressIsNotTakenForTheOld) {
  auto channel = Must(MakeChannel<Tensors>());
  Reader reader(channel.receiver);
  void* const data =
      MapVirtualMemory(2 * kMiB, 1, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
  for (int32_t value = 0; value < 2; ++value) {
    const Tensor tensor =
        Must(Tensor::Wrap(data, {4}, {.dtype = DType::kInt32, .device = kGpu}));
    Fill(tensor, value);
    Must(channel.sender.Send({tensor}));
    EXPECT_EQ(reader.Read().value, value);
    ASSERT_EQ(DRIVER(cuMemUnmap)(reinterpret_cast<CUdeviceptr>(data), 2 * kMiB),
              CUDA_SUCCESS);
    MapVirtualMemoryAt(data, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
  }
}

GPU_TEST(WrappedTest, PiecesOfOneAllocationKeepTheirOwnRights) {
  const Tensor all = FilledForeign(8, 1);
  const Tensor read_only = Must(Tensor::Wrap(
      all.raw_data(), {4},
      {.dtype = DType::kInt32, .writable = false, .device = kGpu}));
  const auto rights = [](const Tensor& a, const Tensor& b) {
    return std::tuple(a.is_writable(), b.is_writable(),
                      a.raw_data() == b.raw_data());
  };
  EXPECT_EQ(Must(Must(Launch(kSpawn, rights, read_only, all)).Join()),
            std::tuple(false, true, true));
}

// As a caching allocator makes them: many pieces of a few allocations.
GPU_TEST(WrappedTest, SixHundredPiecesReachFourWorkersInFewDescriptors) {
  constexpr int kPieces = 600;
  const rlimit limit{1024, 1024};
  ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &limit), 0);
  const int64_t before = FreeBytesAtRest();
  std::vector<std::weak_ptr<Tensor>> owners;
  Tensors pieces;
  for (Tensor segment; pieces.size() < kPieces;) {
    const auto index = static_cast<int32_t>(pieces.size());
    if (index % 100 == 0) segment = FilledForeign(kMiB, -1);
    const auto owner = std::make_shared<Tensor>(segment);
    owners.push_back(owner);
    pieces.push_back(WrapAgain(segment, index % 100 * 512, 512, owner));
    Fill(pieces.back(), index);
  }
  auto go = Must(MakeChannel<int>());
  const auto check = [](const Tensors& received, const Receiver<int>& when) {
    Must(when.Receive(kPatience));
    int wrong = 0;
    for (int i = 0; i < kPieces; ++i) wrong += Must(ValueOf(received[i])) != i;
    return std::pair(wrong, DescriptorCount());
  };
  std::vector<Process<std::pair<int, int>>> workers;
  workers.reserve(4);
  for (int i = 0; i < 4; ++i) {
    workers.push_back(Must(Launch(kSpawn, check, pieces, go.receiver)));
  }
  pieces.clear();
  cuda::ReleaseIdleMemory();
  const auto is_gone = testing::Property(&std::weak_ptr<Tensor>::expired, true);
  EXPECT_THAT(owners, testing::Each(testing::Not(is_gone)));
  EXPECT_LT(DescriptorCount(), 100);
  for (int i = 0; i < 4; ++i) Must(go.sender.Send(0));
  for (auto& worker : workers) {
    EXPECT_THAT(Must(worker.Join()), testing::Pair(0, testing::Lt(100)));
  }
  EXPECT_TRUE(MemoryComesBack(before));
  EXPECT_THAT(owners, testing::Each(is_gone));
}

}  // namespace
}  // namespace tine::test
