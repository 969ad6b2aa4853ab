// Makes a process that runs a network again and again reuse its memory.

#ifndef TINE_EXAMPLES_JOBS_CLASSIFY_IMAGES_ALLOCATOR_H_
#define TINE_EXAMPLES_JOBS_CLASSIFY_IMAGES_ALLOCATOR_H_

namespace vision {

// Changes malloc's settings and libtorch's allocator, for the whole process.
// Call it before libtorch computes anything.
void ReuseTensorMemory();

}  // namespace vision

#endif  // TINE_EXAMPLES_JOBS_CLASSIFY_IMAGES_ALLOCATOR_H_
