// Non-maximum suppression. Each class of each image is a task of its own. It draws candidates from
// a heap, so that a small limit sorts few of them, and compares each with four kept boxes at once.

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "vm/routines/ordering.h"
#include "vm/routines/routines.h"

namespace supple::vm {
namespace {

constexpr int64_t kLanes = 4;
using Lanes = float __attribute__((vector_size(kLanes * sizeof(float))));

struct Boxes {
  Lanes top, left, bottom, right, area;
};

/// The box with these opposite corners, in every lane.
Boxes spread(const float* corners) {
  const auto [top, bottom] = std::minmax(corners[0], corners[2]);
  const auto [left, right] = std::minmax(corners[1], corners[3]);
  const auto all = [](float value) { return Lanes{value, value, value, value}; };
  return {all(top), all(left), all(bottom), all(right), all((right - left) * (bottom - top))};
}

void set_lane(Boxes& boxes, int64_t lane, const Boxes& box) {
  for (const auto field :
       {&Boxes::top, &Boxes::left, &Boxes::bottom, &Boxes::right, &Boxes::area}) {
    (boxes.*field)[lane] = (box.*field)[0];
  }
}

/// Rounds as ONNX Runtime does, so that the two agree on a ratio that is next to `overlap`.
bool any_overlaps(const Boxes& a, const Boxes& b, float overlap) {
  const auto lower = [](Lanes x, Lanes y) { return x < y ? x : y; };
  const auto upper = [](Lanes x, Lanes y) { return x > y ? x : y; };
  const Lanes height = lower(a.bottom, b.bottom) - upper(a.top, b.top);
  const Lanes width = lower(a.right, b.right) - upper(a.left, b.left);
  const Lanes shared = width * height;
  const auto hits = (width > 0) & (shared > 0) & (shared / (a.area + b.area - shared) > overlap);
  const auto halves = std::bit_cast<std::array<uint64_t, 2>>(hits);
  return (halves[0] | halves[1]) != 0;
}

struct Problem {
  const float* boxes;
  const float* scores;
  float overlap;
  float least;
  int64_t classes;
  int64_t n;
  int64_t limit;  ///< At most n.

  int64_t groups() const { return (limit + kLanes - 1) / kLanes; }
  int64_t scratch_bytes() const {
    return static_cast<int64_t>(groups() * sizeof(Boxes) + n * sizeof(Ranked));
  }
};

/// Fills up to `limit` rows of `out` for one class of one image. A -1 follows the last if there are
/// fewer.
void suppress(const Problem& problem, int64_t task, void* scratch, int64_t* out) {
  const int64_t image = task / problem.classes;
  const float* boxes = problem.boxes + image * problem.n * 4;
  const float* scores = problem.scores + task * problem.n;
  auto* kept = static_cast<Boxes*>(scratch);
  auto* heap = reinterpret_cast<Ranked*>(kept + problem.groups());

  Ranked* end = heap;
  const bool takes_all = std::isnan(problem.least);
  for (int64_t box = 0; box < problem.n; ++box) {
    // The largest entry comes first, so negating the position puts ties in rising order.
    if (scores[box] > problem.least || takes_all) *end++ = {sort_key(scores[box]), -box};
  }
  std::make_heap(heap, end);

  int64_t count = 0;
  while (end != heap && count < problem.limit) {
    std::pop_heap(heap, end);
    const int64_t box = -(--end)->position;
    const Boxes candidate = spread(boxes + box * 4);
    const auto hides = [&](const Boxes& group) {
      return any_overlaps(candidate, group, problem.overlap);
    };
    if (std::any_of(kept, kept + (count + kLanes - 1) / kLanes, hides)) continue;
    // Spare lanes repeat the first box of their group, which changes no answer.
    if (count % kLanes == 0) kept[count / kLanes] = candidate;
    set_lane(kept[count / kLanes], count % kLanes, candidate);
    std::ranges::copy(std::array{image, task % problem.classes, box}, out + 3 * count++);
  }
  if (count < problem.limit) out[3 * count] = -1;
}

}  // namespace

int64_t non_max_suppression(const int64_t* arguments, Context* context) {
  const Problem problem = {.boxes = buffer_at<const float>(arguments[0]),
                           .scores = buffer_at<const float>(arguments[1]),
                           .overlap = *buffer_at<const float>(arguments[2]),
                           .least = *buffer_at<const float>(arguments[3]),
                           .classes = arguments[7],
                           .n = arguments[8],
                           .limit = std::min(arguments[8], arguments[9])};
  auto* out = buffer_at<int64_t>(arguments[4]);
  int64_t& count = *buffer_at<int64_t>(arguments[5]);
  const int64_t tasks = problem.limit > 0 ? arguments[6] * problem.classes : 0;
  count = 0;
  for_each_item(context, tasks, 4 * problem.n, problem.scratch_bytes(),
                [&](int64_t task, void* scratch) {
                  suppress(problem, task, scratch, out + 3 * task * problem.limit);
                });
  if (context->status != 0) return context->status;

  for (int64_t task = 0; task < tasks; ++task) {
    const int64_t* rows = out + 3 * task * problem.limit;
    for (int64_t row = 0; row < problem.limit && rows[3 * row] >= 0; ++row, ++count) {
      for (int column = 0; column < 3; ++column) out[3 * count + column] = rows[3 * row + column];
    }
  }
  return context->status;
}

}  // namespace supple::vm
