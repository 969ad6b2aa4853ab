#include "tine/launcher/process/seed.h"

#include <random>

#include "tine/core/os/internal/fork.h"

namespace tine {
namespace {

struct Seed {
  Seed() {
    std::random_device device;
    value = std::uniform_int_distribution<uint64_t>()(device);
  }

  uint64_t value;
};

}  // namespace

uint64_t ProcessSeed() { return internal::PerProcess<Seed>().value; }

}  // namespace tine
