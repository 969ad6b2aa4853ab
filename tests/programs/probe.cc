// A user's program, which the tests link and run in many ways. It does what its
// first argument names, by the default start method, and prints what came of
// it.

#include <dlfcn.h>
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <fstream>
#include <iostream>
#include <string>
#include <string_view>
#include <thread>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tine/core/tensor/tensor.h"
#include "tine/launcher/pool/pool.h"
#include "tine/launcher/process/context.h"
#include "tine/launcher/process/init.h"
#include "tine/launcher/process/process.h"

extern "C" int Scale(int x);

namespace {

using Task = int (*)(int);

absl::StatusOr<int> Call(Task task, int x) {
  auto child = tine::Launch({}, task, x);
  if (!child.ok()) return child.status();
  return child->Join();
}

void Show(const absl::StatusOr<int>& result) {
  std::cout << (result.ok() ? std::to_string(*result)
                            : result.status().ToString())
            << " ";
}

int Square(int x) { return x * x; }

int Nest(int depth) {
  return depth == 0 ? 0 : Call(&Nest, depth - 1).value() + 1;
}

// Large enough to travel in a recycled buffer.
int SendTensor(int value) {
  const auto fill = [](tine::Tensor tensor, int x) {
    tensor.values<float>().value().back() = static_cast<float>(x);
    return tensor;
  };
  const tine::Tensor filled =
      tine::Launch({}, fill, tine::Tensor::Zeros({1 << 18}).value(), value)
          .value()
          .Join()
          .value();
  return static_cast<int>(filled.values<float>().value().back());
}

Task Load(const char* path) {
  return reinterpret_cast<Task>(dlsym(dlopen(path, RTLD_NOW), "Scale"));
}

// Its forkserver dies first, which makes PID 1 its parent.
int Orphan(int x) {
  const pid_t server = getppid();
  if (server != 1) kill(server, SIGKILL);
  while (getppid() != 1) usleep(1000);
  return x;
}

// Starts a thread that never ends, as some libraries do when they load.
void StartThread(const std::string& name) {
  std::thread thread([] {
    while (true) pause();
  });
  pthread_setname_np(thread.native_handle(), name.c_str());
  thread.detach();
}

// 1 if the program started the child itself, and 0 if a server did.
int IsDirectChildOf(int program) { return getppid() == program ? 1 : 0; }

int setting = 0;

}  // namespace

int main(int argc, char** argv) {
  const std::string_view job = argc > 1 ? argv[1] : "";
  Task plugin = job == "early_plugin" ? Load(argv[2]) : nullptr;
  if (job == "relative_file") std::ifstream(argv[2]) >> setting;
  if (job == "early_thread") StartThread(argv[2]);
  if (job == "early_fork" && fork() != 0) {
    int status = 0;
    wait(&status);
    return WEXITSTATUS(status);
  }
  if (job != "no_init") {
    tine::Init(argc, argv, {.start_forkserver = job != "relative_file"});
  }

  if (job.ends_with("plugin")) {
    if (plugin == nullptr) plugin = Load(argv[2]);
    if (job == "replaced_plugin" && std::rename(argv[3], argv[2]) != 0) {
      return 1;
    }
    if (job != "early_plugin" && chdir("/") != 0) return 1;
    Show(Call(plugin, 7));
  } else if (job == "relative_file") {
    if (chdir("/") != 0) return 1;
    Show(Call([](int) { return setting; }, 0));
  } else if (job == "early_thread") {
    Show(Call(&IsDirectChildOf, getpid()));
    Show(Call(&Nest, 2));
    Show(tine::LaunchPool({}, {.workers = 1})->Submit(&Square, 7).Get());
  } else if (job == "hangup") {
    Show(Call([](int x) { return x + raise(SIGHUP); }, 7));
  } else if (job == "init_process") {
    if (getpid() != 1) return 1;
    Show(Call(&Nest, 2));
    Show(SendTensor(5));
    auto child = tine::Launch({}, &Orphan, 7);
    Show(child->Join());
    Show(child->exit_info().value().exit_code);
    Show(kill(child->pid(), 0));
  } else if (job == "everything") {
    Show(Call(&Square, 7));
    Show(Call([](int x) { return x + 1; }, 7));
    Show(Call(&Scale, 7));
    Show(Call(&Nest, 2));
    Show(SendTensor(5));
  } else {
    if (job == "deleted") unlink(argv[0]);
    Show(Call(&Square, 7));
  }
}
