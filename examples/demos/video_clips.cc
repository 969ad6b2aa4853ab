// Cuts a folder of videos into clips of a fixed number of frames, as a video
// dataset does before training.
//
//   video_clips --videos=DIR [--frames_per_clip=16] [--start_method=spawn]
//
// The videos are IVF files (`ffmpeg -i in.webm -c copy out.ivf`). The index is
// thousands of small tensors, and travels as one that a state hook makes.

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <string>
#include <system_error>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/flags/flag.h"
#include "absl/flags/parse.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "tine/tine.h"

ABSL_FLAG(std::string, videos, "", "A folder tree of .ivf files.");
ABSL_FLAG(int64_t, frames_per_clip, 16, "The length of a clip.");
ABSL_FLAG(int, workers, 0, "Indexing processes; 0 means one for each CPU.");
ABSL_FLAG(tine::StartMethod, start_method, tine::DefaultStartMethod(),
          "fork, spawn or forkserver.");

namespace {

namespace fs = std::filesystem;

std::string Shown(const fs::path& path) {
  return absl::Utf8SafeCEscape(path.native());
}

// The timestamp of each frame, as int64. An IVF file is a header of 32 bytes,
// then frames, each after its size (4 bytes) and its timestamp (8).
absl::StatusOr<tine::Tensor> ReadTimestamps(const fs::path& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) return absl::NotFoundError("Cannot open " + Shown(path));
  char header[32];
  if (!file.read(header, 32) || std::memcmp(header, "DKIF", 4) != 0) {
    return absl::DataLossError(Shown(path) + " is not an IVF video");
  }
  std::vector<int64_t> timestamps;
  while (file.peek() != std::ifstream::traits_type::eof()) {
    uint32_t size = 0;
    file.read(reinterpret_cast<char*>(&size), 4);
    file.read(reinterpret_cast<char*>(&timestamps.emplace_back()), 8);
    if (!file || file.ignore(size).gcount() != size) {
      return absl::DataLossError(Shown(path) + " is cut short");
    }
  }
  return tine::Tensor::FromValues<int64_t>(
      {static_cast<int64_t>(timestamps.size())}, timestamps);
}

class VideoClips {
 public:
  struct Clip {
    fs::path video;
    tine::Tensor timestamps;
    static constexpr auto kTineFields =
        std::tuple(&Clip::video, &Clip::timestamps);
  };

  // Reads the videos in parallel. The caller says how processes start: a
  // library that chose for itself could fork a program that uses CUDA.
  static absl::StatusOr<VideoClips> Index(const tine::Context& context,
                                          std::vector<fs::path> videos,
                                          int64_t frames_per_clip,
                                          int workers) {
    if (frames_per_clip < 1) {
      return absl::InvalidArgumentError("A clip needs at least one frame");
    }
    TINE_ASSIGN_OR_RETURN(auto pool,
                          tine::LaunchPool(context, {.workers = workers}));
    VideoClips clips(std::move(videos), frames_per_clip);
    for (auto& timestamps : pool.Map(&ReadTimestamps, clips.videos_)) {
      if (!timestamps.ok()) return timestamps.status();
      clips.Add(*std::move(timestamps));
    }
    return clips;
  }

  int64_t size() const { return clips_before_.back(); }

  absl::StatusOr<Clip> Get(int64_t index) const {
    if (index < 0 || index >= size()) {
      return absl::OutOfRangeError(absl::StrCat("There is no clip ", index));
    }
    const auto video = std::ranges::upper_bound(clips_before_, index) -
                       clips_before_.begin() - 1;
    const int64_t start = (index - clips_before_[video]) * frames_per_clip_;
    TINE_ASSIGN_OR_RETURN(auto frames, timestamps_[video].Slice(
                                           0, start, start + frames_per_clip_));
    return Clip{videos_[video], std::move(frames)};
  }

  struct State {
    std::vector<fs::path> videos = {};
    int64_t frames_per_clip = 0;
    // Where each video's timestamps end in `packed`.
    std::vector<int64_t> ends = {};
    tine::Tensor packed = {};
    static constexpr auto kTineFields = std::tuple(
        &State::videos, &State::frames_per_clip, &State::ends, &State::packed);
  };

  // `packed` is a temporary. The message owns it, so it outlives this call, and
  // even this process.
  absl::StatusOr<State> TineGetState() const {
    State state{.videos = videos_, .frames_per_clip = frames_per_clip_};
    int64_t total = 0;
    for (const tine::Tensor& video : timestamps_) {
      state.ends.push_back(total += video.size());
    }
    TINE_ASSIGN_OR_RETURN(
        auto packed,
        tine::Tensor::Empty({total}, {.dtype = tine::DType::kInt64}));
    for (size_t i = 0; i < timestamps_.size(); ++i) {
      const int64_t start = state.ends[i] - timestamps_[i].size();
      TINE_RETURN_IF_ERROR(
          packed.Slice(0, start, state.ends[i])->CopyFrom(timestamps_[i]));
    }
    state.packed = std::move(packed);
    return state;
  }

  // Each video's timestamps become a view of the one tensor that arrived.
  static absl::StatusOr<VideoClips> TineFromState(State state) {
    if (state.ends.size() != state.videos.size() || state.frames_per_clip < 1) {
      return absl::DataLossError("The index of clips is inconsistent");
    }
    VideoClips clips(std::move(state.videos), state.frames_per_clip);
    int64_t start = 0;
    for (const int64_t end : state.ends) {
      TINE_ASSIGN_OR_RETURN(
          auto video, state.packed.Slice(0, std::exchange(start, end), end));
      clips.Add(std::move(video));
    }
    return clips;
  }

 private:
  VideoClips(std::vector<fs::path> videos, int64_t frames_per_clip)
      : videos_(std::move(videos)), frames_per_clip_(frames_per_clip) {}

  void Add(tine::Tensor timestamps) {
    clips_before_.push_back(size() + timestamps.size() / frames_per_clip_);
    timestamps_.push_back(std::move(timestamps));
  }

  std::vector<fs::path> videos_;
  int64_t frames_per_clip_;
  std::vector<tine::Tensor> timestamps_;
  // For each video, and then for the end.
  std::vector<int64_t> clips_before_ = {0};
};

absl::StatusOr<std::vector<fs::path>> FindVideos(const fs::path& folder) {
  std::vector<fs::path> videos;
  std::error_code error;
  for (fs::recursive_directory_iterator entry(folder, error), end;
       !error && entry != end; entry.increment(error)) {
    if (absl::EndsWithIgnoreCase(entry->path().native(), ".ivf") &&
        entry->is_regular_file(error)) {
      videos.push_back(entry->path());
    }
    if (error) break;
  }
  if (error || videos.empty()) {
    return absl::NotFoundError(absl::StrCat(
        "--videos must name a folder of .ivf files; \"", Shown(folder),
        "\": ", error ? error.message() : "there are none"));
  }
  std::ranges::sort(videos);
  return videos;
}

absl::StatusOr<VideoClips::Clip> LastClip(const VideoClips& clips) {
  return clips.Get(clips.size() - 1);
}

absl::Status Run(const tine::Context& context) {
  TINE_ASSIGN_OR_RETURN(const auto videos,
                        FindVideos(absl::GetFlag(FLAGS_videos)));
  TINE_ASSIGN_OR_RETURN(
      const auto clips,
      VideoClips::Index(context, videos, absl::GetFlag(FLAGS_frames_per_clip),
                        absl::GetFlag(FLAGS_workers)));
  std::cout << videos.size() << " videos, " << clips.size() << " clips\n";
  if (clips.size() == 0) return absl::OkStatus();

  // Hands the whole index to another process, as a data loader would.
  TINE_ASSIGN_OR_RETURN(auto child, tine::Launch(context, &LastClip, clips));
  TINE_ASSIGN_OR_RETURN(const VideoClips::Clip clip, child.Join());
  TINE_ASSIGN_OR_RETURN(const auto timestamps,
                        clip.timestamps.values<const int64_t>());
  std::cout << "The last is " << Shown(clip.video.filename()) << " at "
            << absl::StrJoin(timestamps, ", ") << "\n";
  return absl::OkStatus();
}

}  // namespace

int main(int argc, char** argv) {
  absl::ParseCommandLine(argc, argv);
  tine::Init(argc, argv);
  const absl::Status status =
      Run({.start_method = absl::GetFlag(FLAGS_start_method)});
  if (!status.ok()) std::cerr << status.message() << "\n";
  return status.ok() ? 0 : 1;
}
