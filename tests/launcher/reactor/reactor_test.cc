// The reactor alone, with eventfds in place of children and scripted time.

#include "tine/launcher/internal/reactor/reactor.h"

#include <pthread.h>
#include <sys/eventfd.h>

#include <chrono>
#include <new>
#include <optional>
#include <string>
#include <thread>

#include "gtest/gtest.h"
#include "tine/tests/support/support.h"

namespace tine::internal {
namespace {

using std::chrono::hours;
using test::kPatience;

// A descriptor that is readable from Raise until Clear.
struct Source {
  void Raise() const { eventfd_write(descriptor->get(), 1); }
  void Clear() const {
    eventfd_t ignored = 0;
    eventfd_read(descriptor->get(), &ignored);
  }

  DescriptorPtr descriptor =
      Descriptor::Open(OnFork::kClose, "make an eventfd", [] {
        return eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
      }).value();
  Reactor::Watch watch;
  char letter = 0;
};

// A test holds the lock, except inside Unlocked and RunUntil.
class ReactorTest : public testing::Test {
 protected:
  void SetUp() override { ASSERT_OK(reactor_.Open()); }

  // So far off that only FireTimers reaches it.
  Deadline Hour(int hour) const { return start_ + hours(hour); }

  void LookOnce() {
    reactor_.RunUntil(lock_, [] { return false; }, Clock::now());
  }

  bool RunUntil(absl::FunctionRef<bool()> done) {
    return reactor_.RunUntil(lock_, done, DeadlineAfter(kPatience));
  }

  void Unlocked(absl::FunctionRef<void()> body) {
    lock_.unlock();
    body();
    lock_.lock();
  }

  // Returns once a new thread sleeps until the log holds `letter`. The first
  // such thread drives the reactor, and later ones wait for it.
  std::thread StartWaiter(char letter) {
    const int before = waiters_;
    std::thread thread([this, letter] {
      Reactor::Lock lock = Reactor::Acquire();
      ++waiters_;
      const Deadline deadline = DeadlineAfter(kPatience);
      reactor_.RunUntil(
          lock, [&] { return log_.find(letter) != std::string::npos; },
          deadline);
      EXPECT_LT(Clock::now(), deadline) << "Nothing woke " << letter;
    });
    EXPECT_TRUE(test::Eventually([&] {
      Unlocked(std::this_thread::yield);
      return waiters_ > before;
    }));
    return thread;
  }

  void Join(std::thread& thread) {
    Unlocked([&] { thread.join(); });
  }

  // Logs `letter` each time that `source` is raised.
  void Log(Source& source, char letter) {
    source.letter = letter;
    ASSERT_OK(source.watch.Start(source.descriptor, [this, &source] {
      source.Clear();
      log_ += source.letter;
    }));
  }

  Reactor& reactor_ = Reactor::Get();
  Reactor::Lock lock_ = Reactor::Acquire();
  const Deadline start_ = Clock::now();
  std::string log_;
  int waiters_ = 0;
  Source first_, second_;
  Reactor::Timer a_, b_, c_;
};

TEST_F(ReactorTest, TimersFireOnceByTimeAndThenInTheOrderSet) {
  a_.Set(Hour(2), [this] { log_ += 'a'; });
  c_.Set(Hour(1), [this] { log_ += 'c'; });
  b_.Set(Hour(1), [this] { log_ += 'b'; });
  LookOnce();
  EXPECT_EQ(log_, "");
  reactor_.FireTimers(Hour(1));
  EXPECT_EQ(log_, "cb");
  EXPECT_EQ(b_.when(), kNever);
  reactor_.FireTimers(Hour(9));
  EXPECT_EQ(log_, "cba");
}

TEST_F(ReactorTest, AHandlerMayCancelOrMoveTimersThatAreDueWithIt) {
  a_.Set(Hour(1), [this] {
    b_.Cancel();
    c_.Set(Hour(3), [this] { log_ += 'C'; });
  });
  b_.Set(Hour(1), [this] { log_ += 'b'; });
  c_.Set(Hour(1), [this] { log_ += 'c'; });
  reactor_.FireTimers(Hour(2));
  EXPECT_EQ(log_, "");
  reactor_.FireTimers(Hour(3));
  EXPECT_EQ(log_, "C");
}

TEST_F(ReactorTest, ATimerThatIsSetIntoThePastWaitsForTheNextRound) {
  a_.Set(Hour(2), [this] { a_.Set(Hour(1), [this] { log_ += 'a'; }); });
  b_.Set(Hour(3), [this] { log_ += 'b'; });
  reactor_.FireTimers(Hour(9));
  EXPECT_EQ(log_, "b");
  reactor_.FireTimers(Hour(9));
  EXPECT_EQ(log_, "ba");
}

TEST_F(ReactorTest, AHandlerMayDestroyItsTimerAndThenRunOutOfMemory) {
  std::optional<Reactor::Timer> timer(std::in_place);
  timer->Set(Hour(1), [this, &timer] {
    log_ += 't';
    timer.reset();
    throw std::bad_alloc();
  });
  reactor_.FireTimers(Hour(9));
  reactor_.FireTimers(Hour(9));
  EXPECT_EQ(log_, "t");
}

TEST_F(ReactorTest, ATimerThatRunsOutOfMemoryIsRunAgainAndHoldsUpNoOther) {
  a_.Set(Hour(1), [this] {
    log_ += 'a';
    if (log_.size() < 4) throw std::bad_alloc();
  });
  b_.Set(Hour(2), [this] { log_ += 'b'; });
  reactor_.FireTimers(Hour(9));
  EXPECT_EQ(log_, "ab");
  EXPECT_TRUE(RunUntil([&] { return a_.when() == kNever; }));
  EXPECT_EQ(log_, "abaa");
}

TEST_F(ReactorTest, AWatchThatRunsOutOfMemoryIsRunAgainAndHoldsUpNoOther) {
  ASSERT_OK(first_.watch.Start(first_.descriptor, [this] {
    if (log_.empty()) throw std::bad_alloc();
    first_.Clear();
    log_ += 'a';
  }));
  Log(second_, 'b');
  first_.Raise();
  LookOnce();
  second_.Raise();
  EXPECT_TRUE(RunUntil([&] { return log_.size() == 2; }));
  LookOnce();
  EXPECT_EQ(log_, "ba");
}

TEST_F(ReactorTest, AWatchThatIsResetMissesAnEventOfTheSameRound) {
  for (Source* source : {&first_, &second_}) {
    ASSERT_OK(source->watch.Start(source->descriptor, [this] {
      log_ += 'x';
      first_.watch.Reset();
      second_.watch.Reset();
    }));
    source->Raise();
  }
  LookOnce();
  LookOnce();
  EXPECT_EQ(log_, "x");
}

TEST_F(ReactorTest, AnEarlierTimerWakesADriverThatSleepsForALaterOne) {
  a_.Set(Hour(1), [this] { log_ += 'a'; });
  std::thread driver = StartWaiter('b');
  b_.Set(Clock::now(), [this] { log_ += 'b'; });
  Join(driver);
  EXPECT_EQ(log_, "b");
}

TEST_F(ReactorTest, NotifyWakesTheDriverAndThoseWhoWaitForIt) {
  std::thread driver = StartWaiter('a');
  std::thread follower = StartWaiter('b');
  log_ = "b";
  reactor_.Notify();
  Join(follower);
  log_ = "a";
  reactor_.Notify();
  Join(driver);
}

TEST_F(ReactorTest, AnEventWakesNoThreadThatWaitsForAnother) {
  Log(first_, 'a');
  std::thread driver = StartWaiter('b');
  int own_looks = 0;
  std::thread follower([&] {
    Reactor::Lock lock = Reactor::Acquire();
    const std::thread::id self = std::this_thread::get_id();
    const auto done = [&] {
      own_looks += std::this_thread::get_id() == self ? 1 : 0;
      return log_.ends_with('b');
    };
    reactor_.RunUntil(lock, done, DeadlineAfter(kPatience));
  });
  const auto await = [&](absl::FunctionRef<bool()> condition) {
    EXPECT_TRUE(test::Eventually([&] {
      Unlocked(std::this_thread::yield);
      return condition();
    }));
  };
  await([&] { return own_looks > 0; });
  for (size_t events = 1; events <= 20; ++events) {
    first_.Raise();
    await([&] { return log_.size() == events; });
  }
  // A condition variable may wake a thread for no reason.
  EXPECT_LT(own_looks, 5);
  log_ += 'b';
  reactor_.Notify();
  Join(follower);
  Join(driver);
}

TEST_F(ReactorTest, WhatIsSlowToFreeGoesOnceTheLockIsReleased) {
  bool freed = false;
  reactor_.FreeOutsideLock(std::shared_ptr<bool>(&freed, [](bool* flag) {
    const Reactor::Lock again = Reactor::Acquire();
    *flag = true;
  }));
  EXPECT_FALSE(freed);
  Unlocked([] {});
  EXPECT_TRUE(freed);
}

TEST_F(ReactorTest, AWaiterTakesOverFromADriverThatLeaves) {
  Log(first_, 'a');
  Log(second_, 'b');
  std::thread driver = StartWaiter('a');
  std::thread follower = StartWaiter('b');
  first_.Raise();
  Join(driver);
  second_.Raise();
  Join(follower);
  EXPECT_EQ(log_, "ab");
}

TEST_F(ReactorTest, AWaitWithNoTimeLeftSeesWhatTheDriverHasNotHandled) {
  Log(first_, 'a');
  std::thread driver = StartWaiter('a');
  first_.Raise();
  EXPECT_TRUE(
      reactor_.RunUntil(lock_, [&] { return log_ == "a"; }, Clock::now()));
  Join(driver);
}

TEST_F(ReactorTest, CancellingAnyWaiterLeavesTheOthersServed) {
  if (test::kSanitized) {
    GTEST_SKIP() << "Sanitizers lose track of a cancelled thread's stack";
  }
  Log(first_, 'a');
  std::thread driver = StartWaiter('-');
  std::thread follower = StartWaiter('-');
  std::thread last = StartWaiter('a');
  for (std::thread* thread : {&follower, &driver}) {
    pthread_cancel(thread->native_handle());
    Join(*thread);
  }
  first_.Raise();
  Join(last);
  EXPECT_EQ(log_, "a");
}

}  // namespace
}  // namespace tine::internal
