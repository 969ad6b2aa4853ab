// Recycled buffers, seals, and running out of memory.

#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstddef>
#include <string>
#include <utility>
#include <vector>

#include "gtest/gtest.h"
#include "tine/core/memory/idle_memory.h"
#include "tine/core/memory/internal/lease.h"
#include "tine/core/tensor/internal/access.h"
#include "tine/core/tensor/internal/import.h"
#include "tine/launcher/channel/channel.h"
#include "tine/launcher/internal/transport/packet.h"
#include "tine/launcher/process/process.h"
#include "tine/serialization/internal/typed_message.h"
#include "tine/serialization/share.h"
#include "tine/tests/core/memory/memory_files.h"
#include "tine/tests/serialization/samples.h"
#include "tine/tests/support/support.h"

namespace tine {
namespace {

using internal::DescriptorPtr;
using internal::HandleKind;
using test::Fails;
using test::First;
using test::Iota;
using test::kPatience;
using Code = absl::StatusCode;

constexpr int64_t kMiB = 1 << 20;

// One MiB.
Tensor Large(TensorOptions options = {}, int32_t first = 0) {
  return Iota({kMiB / 4}, options, first);
}

class RecyclingTest : public testing::Test {
 protected:
  RecyclingTest() { ReleaseIdleMemory(); }
  ~RecyclingTest() override { SetIdleMemoryLimit(kDefaultIdleMemoryLimit); }

  Channel<Tensor> channel_ = MakeChannel<Tensor>().value();
};

TEST_F(RecyclingTest, ABufferIsReusedOnlyOnceItsReaderLetsGo) {
  ASSERT_OK(channel_.sender.Send(Large()));
  const Tensor kept = channel_.receiver.TryReceive().value();
  for (int i = 1; i < 20; ++i) {
    ASSERT_OK(channel_.sender.Send(Large({}, i)));
    EXPECT_EQ(*First(channel_.receiver.TryReceive().value()), i);
  }
  EXPECT_TRUE(test::SameTensor(kept, Large()));
  EXPECT_FALSE(kept.is_shared());
  EXPECT_EQ(test::MemoryFileBytes(), 2 * kMiB);
}

TEST_F(RecyclingTest, AKilledReaderReturnsItsBuffer) {
  for (int i = 0; i < 5; ++i) {
    ASSERT_OK(channel_.sender.Send(Large()));
    auto child = Launch(
        {},
        [](const Receiver<Tensor>& input) {
          if (const auto held = input.Receive(); held.ok()) raise(SIGKILL);
        },
        channel_.receiver);
    ASSERT_TRUE(Fails(child.value().Join(kPatience), Code::kAborted));
  }
  EXPECT_EQ(test::MemoryFileBytes(), kMiB);
}

TEST_F(RecyclingTest, MovingARecycledTensorInHandsItsMemoryOver) {
  Tensor tensor = Large({.recycled = true});
  // Stays mapped, since the buffer is kept for reuse.
  int32_t* const senders_view = First(tensor);
  ASSERT_OK(channel_.sender.Send(std::move(tensor)));
  EXPECT_EQ(tensor.size(), 0);  // NOLINT(bugprone-use-after-move)
  const Tensor received = channel_.receiver.TryReceive().value();
  *First(received) = 77;
  EXPECT_EQ(*senders_view, 77);
  EXPECT_EQ(test::MemoryFileBytes(), kMiB);
}

TEST_F(RecyclingTest, ARecycledTensorWithAnotherHandleIsCopied) {
  const Tensor kept = Large({.recycled = true});
  ASSERT_OK(channel_.sender.Send(kept));
  ASSERT_OK(channel_.sender.Send(Tensor(kept)));
  ASSERT_OK(channel_.sender.Send(*kept.Reshape({2, -1})));
  for (int i = 0; i < 3; ++i) *First(*channel_.receiver.TryReceive()) = 77;
  EXPECT_EQ(*First(kept), 0);
}

TEST_F(RecyclingTest, ZerosClearsAReusedBuffer) {
  Large({.recycled = true}, 5);
  const Tensor zeros =
      *Tensor::Zeros({kMiB / 4}, {.dtype = DType::kInt32, .recycled = true});
  EXPECT_EQ(test::Ints(zeros), std::vector<int32_t>(kMiB / 4));
  EXPECT_EQ(test::MemoryFileBytes(), kMiB);
}

TEST_F(RecyclingTest, IdleMemoryStaysUnderItsLimit) {
  for (const int64_t limit : {4 * kMiB, int64_t{0}}) {
    SetIdleMemoryLimit(limit);
    std::vector<Tensor> received;
    for (int i = 0; i < 16; ++i) {
      ASSERT_OK(channel_.sender.Send(Large({}, i)));
      received.push_back(channel_.receiver.TryReceive().value());
    }
    for (int i = 0; i < 16; ++i) {
      EXPECT_TRUE(test::SameTensor(received[i], Large({}, i)));
    }
    received.clear();
    EXPECT_EQ(test::MemoryFileBytes(), limit);
    // Once for sending, and once for receiving.
    EXPECT_EQ(test::MappedBufferBytes(), 2 * limit);
  }
}

TEST_F(RecyclingTest, ReleasingSparesWhatIsInUseOrInFlight) {
  const Tensor building = Large({.recycled = true}, 1);
  ASSERT_OK(channel_.sender.Send(Large({}, 2)));
  ASSERT_OK(channel_.sender.Send(Large({}, 3)));
  const Tensor received = channel_.receiver.TryReceive().value();
  ReleaseIdleMemory();
  EXPECT_TRUE(test::SameTensor(building, Large({}, 1)));
  EXPECT_TRUE(test::SameTensor(received, Large({}, 2)));
  EXPECT_TRUE(test::SameTensor(*channel_.receiver.TryReceive(), Large({}, 3)));
}

TEST(SealTest, NoHolderCanShrinkMemoryUnderAnother) {
  for (const Tensor& tensor :
       {Iota({1}, {.shared = true}), Large({.shared = true}),
        Large({.recycled = true}), Freeze(Large()).value()}) {
    const internal::Handle handle =
        internal::TensorAccess::storage(tensor)->Export().value();
    EXPECT_EQ(ftruncate(handle.descriptors[0]->get(), 0), -1);
    EXPECT_EQ(errno, EPERM);
  }
}

DescriptorPtr MemoryFile(int seals) {
  DescriptorPtr file =
      internal::Descriptor::Open(internal::OnFork::kClose, "make a file", [] {
        return memfd_create("test", MFD_CLOEXEC | MFD_ALLOW_SEALING);
      }).value();
  EXPECT_EQ(ftruncate(file->get(), 4096), 0);
  EXPECT_EQ(fcntl(file->get(), F_ADD_SEALS, seals), 0);
  return file;
}

absl::Status Import(HandleKind kind, DescriptorPtr file, uint64_t size = 4096) {
  const internal::LeaseMetadata terms{.size = size};
  return internal::ImportStorage(
             {kind,
              std::string(reinterpret_cast<const char*>(&terms), sizeof terms),
              {std::move(file)}})
      .status();
}

TEST(SealTest, MemoryWithoutItsSealsIsRefused) {
  for (const HandleKind kind :
       {HandleKind::kShared, HandleKind::kFrozen, HandleKind::kLeased,
        HandleKind::kCopyOnWrite}) {
    EXPECT_TRUE(Fails(Import(kind, MemoryFile(F_SEAL_GROW)), Code::kDataLoss,
                      "not sealed"));
  }
  const DescriptorPtr writable = MemoryFile(F_SEAL_SHRINK);
  EXPECT_OK(Import(HandleKind::kLeased, writable));
  EXPECT_TRUE(Fails(Import(HandleKind::kFrozen, writable), Code::kDataLoss));
  EXPECT_TRUE(Fails(Import(HandleKind::kLeased, writable, 4097),
                    Code::kDataLoss, "more than"));
  EXPECT_TRUE(Fails(
      Import(HandleKind::kFile, internal::Descriptor::MakePipe().value()[0]),
      Code::kDataLoss));
}

absl::StatusOr<Tensor> Parse(std::string_view bytes,
                             std::vector<DescriptorPtr> descriptors) {
  std::vector<internal::Frame> frames;
  TINE_RETURN_IF_ERROR(
      internal::ParsePacket(bytes, std::move(descriptors), frames));
  return internal::FromMessage<Tensor>(frames.at(0).message);
}

TEST(PacketTest, ATensorIsCheckedAgainstTheMemoryThatCameWithIt) {
  const auto packet =
      internal::Packet::Make(internal::FrameType::kItem, 1,
                             *internal::ToMessage(Large({.shared = true})))
          .value();
  EXPECT_OK(Parse(packet.bytes, packet.descriptors));
  EXPECT_TRUE(Fails(Parse(packet.bytes, {}), Code::kDataLoss));
  EXPECT_TRUE(Fails(Parse(packet.bytes, {MemoryFile(F_SEAL_SHRINK)}),
                    Code::kDataLoss, "does not fit in 4096 bytes"));
  for (size_t size = 24; size < packet.bytes.size(); ++size) {
    EXPECT_TRUE(Fails(Parse(packet.bytes.substr(0, size), packet.descriptors),
                      Code::kDataLoss));
  }
}

// From now on, fallocate fails with `error` in this process.
bool FailReservations(int error) {
  sock_filter program[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_fallocate, 0, 1),
      BPF_STMT(BPF_RET | BPF_K,
               SECCOMP_RET_ERRNO | static_cast<uint32_t>(error)),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
  const sock_fprog filter{std::size(program), program};
  return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
         prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0;
}

std::vector<absl::Status> AllocateEachWay() {
  constexpr int64_t kFloats = 16 * kMiB;
  return {Tensor::Empty({kFloats}, {.shared = true}).status(),
          Tensor::Empty({kFloats}, {.recycled = true}).status(),
          Freeze(*Tensor::Empty({kFloats})).status()};
}

TINE_TEST_SUITE(ShortageTest);

TEST_P(ShortageTest, NoPagesIsAnErrorWithTheSize) {
  for (const int error : {ENOSPC, ENOMEM}) {
    auto child = Launch(
        context(),
        [](int error) {
          return FailReservations(error) ? AllocateEachWay()
                                         : std::vector<absl::Status>();
        },
        error);
    const auto statuses = child.value().Join(kPatience).value();
    if (statuses.empty()) GTEST_SKIP() << "This system has no seccomp filters";
    for (const absl::Status& status : statuses) {
      EXPECT_TRUE(Fails(status, Code::kResourceExhausted, "67108864 bytes"));
    }
  }
}

TEST_P(ShortageTest, AFileSizeLimitIsAnErrorAndNoSignal) {
  auto child =
      Launch(context({.limits = {{RLIMIT_FSIZE, kMiB}}}), &AllocateEachWay);
  const auto statuses = child.value().Join(kPatience).value();
  ASSERT_EQ(statuses.size(), 3);
  for (const absl::Status& status : statuses) {
    EXPECT_TRUE(Fails(status, Code::kResourceExhausted, "ulimit -f"));
  }
}

}  // namespace
}  // namespace tine
