// Solves conditions on one size, exactly.
//
// Strides make such conditions periodic. For a size of `period * k + remainder`, every division by
// a constant comes out even, so over a stretch of k a dim is a line. A stretch is split until each
// `min`, `max` and comparison goes one way all along it. What is not linear, such as a square,
// uses up a budget of splits and stays unsolved.

#include "passes/hints/allowed.h"

#include <algorithm>
#include <numeric>
#include <unordered_set>

#include "shape/interval.h"

namespace supple::passes {
namespace {

using shape::Kind;
using shape::Range;
using shape::Wide;

constexpr int64_t kLongestPeriod = 1024;
constexpr int64_t kSplitsPerRemainder = 512;
constexpr size_t kMostExceptions = 4;
/// The search goes this far from 0. A set that reaches it is taken to go on.
constexpr int64_t kHorizon = 2 * shape::kMaxExtent;
/// Limits beyond this come from the widths of numbers, not from what a model is for.
constexpr int64_t kLargestLimitShown = int64_t{1} << 23;

/// More than `kLongestPeriod` where it is too long to be of use.
int64_t period_of(const Dim& dim, std::unordered_map<Dim, int64_t>& known) {
  if (const auto found = known.find(dim); found != known.end()) return found->second;
  int64_t period = 1;
  for (const Dim& operand : dim.operands()) {
    period = std::min(std::lcm(period, period_of(operand, known)), kLongestPeriod + 1);
  }
  if (dim.kind() == Kind::FloorDiv || dim.kind() == Kind::Mod) {
    period *= std::clamp<int64_t>(dim.operands()[1].constant().value_or(1), 1, kLongestPeriod + 1);
  }
  return known[dim] = std::min(period, kLongestPeriod + 1);
}

/// `start + slope * i`, for i from 0 to the length of a stretch.
struct Line {
  Wide start = 0, slope = 0;
};

/// Evaluates dims along one stretch. Nothing, where a dim is no line there.
class Stretch {
 public:
  Stretch(Line size, int64_t length) : size_(size), length_(length) {}

  std::optional<Line> operator()(const Dim& dim) {
    if (const auto constant = dim.constant()) return Line{*constant};
    if (dim.is_symbol()) return size_;
    if (const auto found = known_.find(dim); found != known_.end()) return found->second;
    return known_[dim] = compute(dim);
  }

 private:
  std::optional<Line> compute(const Dim& dim) {
    const std::span<const Dim> operands = dim.operands();
    std::optional<Line> result = (*this)(operands[0]);
    if (!result) return std::nullopt;
    if (dim.kind() == Kind::Select) return (*this)(operands[result->start != 0 ? 1 : 2]);
    if (dim.kind() == Kind::IsZero || dim.kind() == Kind::NonNegative) {
      const auto holds = dim.kind() == Kind::IsZero ? is_zero(*result) : is_non_negative(*result);
      return holds ? std::optional(Line{*holds ? 1 : 0}) : std::nullopt;
    }
    for (const Dim& operand : operands.subspan(1)) {
      const std::optional<Line> next = (*this)(operand);
      result = next ? combine(dim.kind(), *result, *next) : std::nullopt;
      if (!result || shape::magnitude(result->start) > shape::kHighest ||
          shape::magnitude(result->slope) > shape::kHighest) {
        return std::nullopt;
      }
    }
    return result;
  }

  std::optional<Line> combine(Kind kind, Line a, Line b) const {
    if (kind == Kind::Sum) return Line{a.start + b.start, a.slope + b.slope};
    if (kind == Kind::Product) {
      if (a.slope != 0 && b.slope != 0) return std::nullopt;
      return Line{a.start * b.start, a.start * b.slope + a.slope * b.start};
    }
    if (kind == Kind::FloorDiv || kind == Kind::Mod) {
      if (b.slope != 0 || (b.start != 0 && a.slope % b.start != 0)) return std::nullopt;
      const Line q{shape::floor_quotient(a.start, b.start),
                   shape::floor_quotient(a.slope, b.start)};
      return kind == Kind::Mod ? Line{a.start - q.start * b.start, a.slope - q.slope * b.start} : q;
    }
    const auto takes_b = kind == Kind::Broadcast
                             ? is_zero({a.start - 1, a.slope})
                             : is_non_negative({a.start - b.start, a.slope - b.slope});
    if (!takes_b) return std::nullopt;
    return *takes_b == (kind != Kind::Max) ? b : a;
  }

  std::optional<bool> is_non_negative(Line x) const {
    const bool at_start = x.start >= 0;
    return at_start == (x.start + x.slope * length_ >= 0) ? std::optional(at_start) : std::nullopt;
  }

  std::optional<bool> is_zero(Line x) const {
    if (x.slope == 0) return x.start == 0;
    const Wide root = -x.start / x.slope;
    const bool crosses = x.start % x.slope == 0 && root >= 0 && root <= length_;
    return crosses ? std::nullopt : std::optional(false);
  }

  Line size_;
  int64_t length_;
  std::unordered_map<Dim, std::optional<Line>> known_;
};

/// Finds the runs of allowed sizes that lie a period apart, in rising order.
struct Search {
  /// False if it gives up.
  bool add(int64_t first, int64_t last) {
    const int64_t length = (last - first) / period;
    Stretch along({first, length == 0 ? 0 : period}, length);
    bool is_decided = true;
    for (const Dim& condition : conditions) {
      const std::optional<Line> value = along(condition);
      if (value && value->start == 0 && value->slope == 0) return true;
      is_decided &= value && value->slope == 0;
    }
    if (is_decided) {
      if (runs.empty() || runs.back().max + period != first) runs.push_back({first, last});
      runs.back().max = last;
      return true;
    }
    if (length == 0 || --splits < 0) return false;
    // Most changes lie near 0, so a long stretch is cut near its start.
    const int64_t reach = first < 0 ? length : first / period + 8;
    const int64_t middle = first + period * std::min(length / 2, reach);
    return add(first, middle) && add(middle + period, last);
  }

  const Shape& conditions;
  int64_t period;
  int64_t splits = kSplitsPerRemainder;
  std::vector<Range> runs = {};
};

int64_t remainder_of(int64_t value, int64_t period) { return (value % period + period) % period; }

/// Gives `allowed` the shortest period that describes it.
void shorten_period(Allowed& allowed) {
  const std::unordered_set<int64_t> all(allowed.remainders.begin(), allowed.remainders.end());
  for (int64_t shorter = 1; shorter < allowed.period; ++shorter) {
    const auto repeats = [&](int64_t r) { return all.contains((r + shorter) % allowed.period); };
    if (allowed.period % shorter != 0 || !std::ranges::all_of(all, repeats)) continue;
    std::erase_if(allowed.remainders, [&](int64_t r) { return r >= shorter; });
    allowed.period = shorter;
  }
  const bool is_unbroken = allowed.range.max - allowed.range.min < std::ssize(all) &&
                           allowed.period > allowed.range.max - allowed.range.min;
  if (is_unbroken) std::tie(allowed.period, allowed.remainders) = std::pair(1, std::vector{0L});
}

Allowed solve_with_period(const Shape& conditions, Range range, int64_t period) {
  Allowed unknown{.range = range, .is_exact = false};
  const Range searched{std::max(range.min, -kHorizon), std::min(range.max, kHorizon)};
  Allowed found{{shape::kHighest, shape::kLowest}, period, {}};
  std::vector<Range> last_runs;
  int64_t least = shape::kHighest;
  for (int64_t first = searched.min; first <= std::min(searched.max, searched.min + period - 1);
       ++first) {
    Search search{conditions, period};
    if (!search.add(first, first + (searched.max - first) / period * period)) return unknown;
    if (search.runs.empty()) continue;
    least = std::min(least, search.runs.front().min);
    last_runs.push_back(search.runs.back());
    found.range = shape::hull(found.range, last_runs.back());
    found.remainders.push_back(remainder_of(first, period));
    search.runs.pop_back();
    for (const Range& run : search.runs) {
      for (int64_t size = run.min; size <= run.max && found.also.size() <= kMostExceptions;
           size += period) {
        found.also.push_back(size);
      }
    }
  }
  if (last_runs.empty()) return unknown;
  std::ranges::sort(found.remainders);
  std::ranges::sort(found.also);
  const auto spans_all = [&](const Range& run) {
    return run.min < found.range.min + period && run.max > found.range.max - period;
  };
  if (found.also.size() > kMostExceptions || !std::ranges::all_of(last_runs, spans_all) ||
      (!found.also.empty() && found.also.back() >= found.range.min)) {
    found = {.range = {least, found.range.max}, .is_exact = false};
  }
  shorten_period(found);
  if (found.range.min < -kHorizon + period) found.range.min = range.min;
  if (found.range.max > kHorizon - period) found.range.max = range.max;
  return found;
}

std::string joined(const std::vector<int64_t>& values) {
  std::string text;
  for (const int64_t& value : values) {
    text += str(text.empty() ? "" : &value == &values.back() ? " or " : ", ", value);
  }
  return text;
}

bool has_remainder(const Allowed& allowed, int64_t size) {
  return std::ranges::binary_search(allowed.remainders, remainder_of(size, allowed.period));
}

std::string pattern_of(const Allowed& allowed) {
  const std::string multiple = str("a multiple of ", allowed.period);
  if (!has_remainder(allowed, 0)) return str(joined(allowed.remainders), " more than ", multiple);
  int64_t below = 0;
  int64_t above = 0;
  while (has_remainder(allowed, -below - 1)) ++below;
  while (has_remainder(allowed, above + 1)) ++above;
  if (below + above + 1 != std::ssize(allowed.remainders)) {
    return str(multiple, " plus ", joined(allowed.remainders));
  }
  const auto up_to = [](int64_t most) { return most == 1 ? "1" : str("up to ", most); };
  return str(multiple, below > 0 ? str(", or ", up_to(below), " less") : "",
             above > 0 ? str(", or ", up_to(above), " more") : "");
}

/// "26 to 33, 58 to 65, 90 to 97, ...".
std::string examples_of(const Allowed& allowed) {
  std::string text;
  // An empty tensor would be an odd first example.
  int64_t size = allowed.range.min == 0 ? 1 : allowed.range.min;
  while (!has_remainder(allowed, size)) ++size;
  for (int shown = 0; shown < 3 && size <= allowed.range.max; ++shown) {
    const int64_t first = size;
    while (size < allowed.range.max && has_remainder(allowed, size + 1)) ++size;
    text += str(text.empty() ? "" : ", ", first, size > first ? str(" to ", size) : "");
    for (++size; !has_remainder(allowed, size);) ++size;
  }
  if (size > allowed.range.max) return text;
  return text + ", ..." +
         (allowed.range.max > kLargestLimitShown ? "" : str(", ", allowed.range.max));
}

}  // namespace

std::string Allowed::in_words() const {
  const bool has_least = range.min != 0 && range.min >= -kLargestLimitShown;
  const bool has_most = range.max <= kLargestLimitShown;
  std::string text;
  if (range.min == range.max) {
    text = str(range.min);
  } else if (period > 1) {
    text = pattern_of(*this);
    if (range.min >= -kLargestLimitShown) text += str(" (", examples_of(*this), ")");
  } else if (has_most) {
    text = has_least ? str("from ", range.min, " to ", range.max) : str("at most ", range.max);
  } else if (has_least) {
    text = str("at least ", range.min);
  }
  return also.empty() || text.empty() ? text : str(text, ", or else ", joined(also));
}

Allowed solve(const Shape& conditions, Range range) {
  std::unordered_map<Dim, int64_t> periods;
  Shape plain;
  Shape usable;
  int64_t period = 1;
  for (const Dim& condition : conditions) {
    const int64_t own = period_of(condition, periods);
    if (std::lcm(period, own) > kLongestPeriod) continue;
    period = std::lcm(period, own);
    usable.push_back(condition);
    if (own == 1) plain.push_back(condition);
  }
  // A far limit is found once, and not again for each remainder.
  Allowed allowed = solve_with_period(plain, range, 1);
  if (period > 1) allowed = solve_with_period(usable, allowed.hull(), period);
  allowed.is_exact &= usable.size() == conditions.size();
  return allowed;
}

}  // namespace supple::passes
