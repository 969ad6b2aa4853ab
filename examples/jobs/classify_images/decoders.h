// The two formats behind ReadPicture.

#ifndef TINE_EXAMPLES_JOBS_CLASSIFY_IMAGES_DECODERS_H_
#define TINE_EXAMPLES_JOBS_CLASSIFY_IMAGES_DECODERS_H_

#include <cstdio>

#include "absl/status/statusor.h"
#include "tine/examples/jobs/classify_images/picture.h"

namespace vision {

absl::StatusOr<Picture> DecodeJpeg(std::FILE* file);
absl::StatusOr<Picture> DecodePng(std::FILE* file);

}  // namespace vision

#endif  // TINE_EXAMPLES_JOBS_CLASSIFY_IMAGES_DECODERS_H_
