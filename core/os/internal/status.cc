#include "tine/core/os/internal/status.h"

#include <cxxabi.h>
#include <sys/resource.h>

#include <cstdint>
#include <cstdlib>
#include <exception>
#include <memory>
#include <new>
#include <system_error>
#include <typeinfo>

#include "absl/strings/cord.h"
#include "absl/strings/str_cat.h"
#include "tine/core/os/internal/out_of_memory.h"

namespace tine::internal {
namespace {

std::string Remedy(int error) {
  if (error == EMFILE || error == ETOOMANYREFS) {
    rlimit limit{};
    getrlimit(RLIMIT_NOFILE, &limit);
    return absl::StrCat(". The limit is ", limit.rlim_cur,
                        " descriptors; raise it with `ulimit -n`");
  }
  // Callers deal with a descriptor that would block, so an EAGAIN that gets
  // here comes from fork.
  if (error == EAGAIN) return ". Raise `ulimit -u` or the cgroup's pids.max";
  if (error == EBADF) {
    return ". The program may have closed a descriptor that tine held. Close "
           "stray ones just after tine::Init, before any other use of tine";
  }
  if (error == ENFILE) return ". Raise fs.file-max";
  if (error == ENOMEM && !MemoryLimitRemedy().empty()) {
    return absl::StrCat(". ", MemoryLimitRemedy());
  }
  if (error == ENOMEM) {
    return ". Free some memory, or raise the memory limit or vm.max_map_count";
  }
  return "";
}

// Whether `code` breaks a line, or changes the order in which text is shown.
bool RearrangesText(uint32_t code) {
  return code == 0x061c || code == 0x200e || code == 0x200f ||
         (code >= 0x2028 && code <= 0x202e) ||
         (code >= 0x2066 && code <= 0x206f);
}

// The length of the printable character that `text` starts with, or 0.
size_t PrintableLength(std::string_view text) {
  const auto byte = [&](size_t i) { return static_cast<uint8_t>(text[i]); };
  const uint8_t lead = byte(0);
  if (lead < 0x80) return lead >= 0x20 && lead != 0x7f ? 1 : 0;
  if (lead < 0xc2 || lead > 0xf4) return 0;
  const size_t length = lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
  if (text.size() < length) return 0;
  uint32_t code = lead & (0x7fU >> length);
  for (size_t i = 1; i < length; ++i) {
    if ((byte(i) & 0xc0) != 0x80) return 0;
    code = code << 6 | (byte(i) & 0x3fU);
  }
  // Below 0xa0 are the C1 controls; the other minimums rule out overlong forms.
  constexpr uint32_t kLeast[] = {0, 0, 0xa0, 0x800, 0x10000};
  const bool surrogate = code >= 0xd800 && code <= 0xdfff;
  const bool valid = code >= kLeast[length] && code <= 0x10ffff && !surrogate;
  return valid && !RearrangesText(code) ? length : 0;
}

template <typename Status>
Status WithNoSource(absl::StatusCode code, std::string_view message) {
  if constexpr (requires { Status(code, message, {}); }) {
    return Status(code, message, {});
  } else {
    return Status(code, message);
  }
}

std::string CurrentExceptionType() {
  const std::type_info* type = abi::__cxa_current_exception_type();
  if (type == nullptr) return "an exception of unknown type";
  return Demangle(type->name());
}

}  // namespace

std::string Demangle(const char* mangled) {
  const std::unique_ptr<char, void (*)(void*)> name(
      abi::__cxa_demangle(mangled, nullptr, nullptr, nullptr), std::free);
  return name ? name.get() : mangled;
}

absl::Status ErrnoError(int error, std::string_view action) {
  return absl::Status(
      error == ETOOMANYREFS || error == EAGAIN
          ? absl::StatusCode::kResourceExhausted
          : absl::ErrnoToStatusCode(error == 0 ? EIO : error),
      absl::StrCat("Cannot ", action, ": ",
                   std::generic_category().message(error), Remedy(error)));
}

absl::Status RebuildStatus(absl::StatusCode code, std::string_view message) {
  return WithNoSource<absl::Status>(code, message);
}

absl::Status WithContext(const absl::Status& status, std::string_view context) {
  if (status.ok()) return status;
  absl::Status result = RebuildStatus(
      status.code(), absl::StrCat(context, ": ", status.message()));
  status.ForEachPayload([&](std::string_view url, const absl::Cord& payload) {
    result.SetPayload(url, payload);
  });
  return result;
}

std::string Printable(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    if (const size_t length = PrintableLength(text); length > 0) {
      result.append(text.substr(0, length));
      text.remove_prefix(length);
    } else {
      absl::StrAppend(
          &result, "\\x",
          absl::Hex(static_cast<uint8_t>(text[0]), absl::kZeroPad2));
      text.remove_prefix(1);
    }
  }
  return result;
}

absl::Status CurrentExceptionStatus() {
  // pthread_cancel and pthread_exit unwind with an exception that is not C++'s,
  // and abort the program if it is swallowed.
  if (std::current_exception() == nullptr) throw;
  const bool hit_limit = errno == ENOMEM && !MemoryLimitRemedy().empty();
  return CatchOutOfMemory([hit_limit] {
    const std::string threw = absl::StrCat("Threw ", CurrentExceptionType());
    try {
      throw;
    } catch (const std::bad_alloc&) {
      return OutOfMemoryError();
    } catch (const std::exception& exception) {
      const std::string text = absl::StrCat(threw, ": ", exception.what());
      if (!hit_limit) return absl::UnknownError(text);
      return absl::ResourceExhaustedError(
          absl::StrCat(text, ". ", MemoryLimitRemedy()));
    } catch (...) {
      return absl::UnknownError(threw);
    }
  });
}

}  // namespace tine::internal
