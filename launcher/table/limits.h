// The limits of a table job.

#ifndef TINE_LAUNCHER_TABLE_LIMITS_H_
#define TINE_LAUNCHER_TABLE_LIMITS_H_

#include <cstddef>

namespace tine {

// A larger row fails alone. In a text file this bounds all of the row's text,
// and in any other the cells that the function gets.
inline constexpr size_t kMaxTableRowBytes = size_t{32} << 20;

}  // namespace tine

#endif  // TINE_LAUNCHER_TABLE_LIMITS_H_
