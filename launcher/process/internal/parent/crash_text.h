// What a child says as it dies: its stack, and the text of AddToCrashReport.

#ifndef TINE_LAUNCHER_PROCESS_INTERNAL_PARENT_CRASH_TEXT_H_
#define TINE_LAUNCHER_PROCESS_INTERNAL_PARENT_CRASH_TEXT_H_

#include <string>
#include <string_view>

namespace tine::internal {

// Each line of `text` after a newline, safe to print, and with the function of
// a stack's frame demangled.
std::string FormatCrashText(std::string_view text);

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_PROCESS_INTERNAL_PARENT_CRASH_TEXT_H_
