#include "tine/launcher/process/internal/surroundings/thread_counts.h"

#include <cstdint>
#include <cstdlib>
#include <string_view>

#include "tine/core/os/internal/modules.h"

// These reach libraries that are linked statically; null otherwise.
extern "C" {
[[gnu::weak]] void omp_set_num_threads(int count);
[[gnu::weak]] int omp_pause_resource_all(int kind);
[[gnu::weak]] void openblas_set_num_threads(int count);
[[gnu::weak]] int blas_thread_shutdown_();
[[gnu::weak]] void MKL_Set_Num_Threads(int count);
[[gnu::weak]] void bli_thread_set_num_threads(int64_t count);
}

namespace tine::internal {
namespace {

// All of the others fall back on the first.
constexpr const char* kOpenMp = "OMP_NUM_THREADS";
constexpr const char* kOpenBlas = "OPENBLAS_NUM_THREADS";
constexpr const char* kMkl = "MKL_NUM_THREADS";
constexpr const char* kBlis = "BLIS_NUM_THREADS";
constexpr const char* kTine = "TINE_NUM_THREADS";

int CountIn(const char* variable) {
  const char* text = std::getenv(variable);
  return text ? static_cast<int>(std::strtol(text, nullptr, 10)) : 0;
}

template <typename Function, typename... Arguments>
void CallEverywhere(Function* linked, std::string_view library,
                    const char* symbol, Arguments... arguments) {
  if (linked != nullptr) linked(arguments...);
  ForEachLoadedSymbol(library, symbol, [&](void* address) {
    auto* loaded = reinterpret_cast<Function*>(address);
    if (loaded != linked) loaded(arguments...);
  });
}

template <typename Function>
void SetCount(const char* variable, Function* linked, std::string_view library,
              const char* symbol) {
  const int own = CountIn(variable);
  const int count = own > 0 ? own : CountIn(kOpenMp);
  if (count > 0) CallEverywhere(linked, library, symbol, count);
}

}  // namespace

void AddThreadCounts(
    int threads, int default_threads,
    std::map<std::string, std::optional<std::string>>& changes) {
  const bool is_default = threads == 0;
  if (is_default) {
    if (CountIn(kOpenMp) > 0 || changes.contains(kOpenMp)) return;
    threads = default_threads;
  }
  if (threads == 0) return;
  for (const char* variable : {kOpenMp, kOpenBlas, kMkl, kBlis, kTine}) {
    if (is_default && CountIn(variable) > 0) continue;
    changes.emplace(variable, std::to_string(threads));
  }
}

void ApplyThreadCounts() {
  SetCount(kOpenMp, omp_set_num_threads, "omp", "omp_set_num_threads");
  SetCount(kOpenBlas, openblas_set_num_threads, "blas",
           "openblas_set_num_threads");
  SetCount(kMkl, MKL_Set_Num_Threads, "mkl", "MKL_Set_Num_Threads");
  SetCount(kBlis, bli_thread_set_num_threads, "blis",
           "bli_thread_set_num_threads");
}

void PauseOpenMp() {
  constexpr int kSoftPause = 1;
  CallEverywhere(omp_pause_resource_all, "omp", "omp_pause_resource_all",
                 kSoftPause);
}

void EndOpenMp() {
  constexpr int kHardPause = 2;
  CallEverywhere(omp_pause_resource_all, "omp", "omp_pause_resource_all",
                 kHardPause);
}

void PauseOpenBlas() {
  CallEverywhere(blas_thread_shutdown_, "blas", "blas_thread_shutdown_");
}

}  // namespace tine::internal
