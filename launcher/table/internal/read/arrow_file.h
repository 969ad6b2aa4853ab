// An input file as Arrow's readers take it.

#ifndef TINE_LAUNCHER_TABLE_INTERNAL_READ_ARROW_FILE_H_
#define TINE_LAUNCHER_TABLE_INTERNAL_READ_ARROW_FILE_H_

#include <memory>

#include "arrow/io/type_fwd.h"
#include "tine/serialization/formats/internal/input_file.h"

namespace tine::internal::table {

// Unlike Arrow's own files, this one serves asynchronous reads on the calling
// thread, so that Arrow's I/O threads never start.
std::shared_ptr<arrow::io::RandomAccessFile> AsArrowFile(InputFile file);

}  // namespace tine::internal::table

#endif  // TINE_LAUNCHER_TABLE_INTERNAL_READ_ARROW_FILE_H_
