// A grid of two dimensions with the holders of each block, and under it a bar for each dimension, to scale.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "report/blocks.h"
#include "shardplan/layout/notation.h"
#include "shardplan/report/html.h"

namespace shardplan {
namespace {

constexpr int kWidth = 440, kMargin = 12, kLine = 16, kFontSize = 11;
constexpr double kLetter = 0.6 * kFontSize, kRight = kWidth - kMargin;
constexpr size_t kMostDrawnRows = 12, kMostDrawnColumns = 8, kBeforeGap = 4;
// Translucent, so that they suit a light page and a dark one.
constexpr std::array kColours = {"#3b82f6", "#f59e0b", "#10b981", "#ec4899",
                                 "#8b5cf6", "#06b6d4", "#ef4444", "#84cc16"};

// A block's place along one side of the grid. An empty range stands for the blocks that are left out.
struct Band {
  Range range;
  double begin = 0;
  double size = 0;

  bool is_gap() const { return range.size() == 0; }
  double middle() const { return begin + size / 2; }
};

// All the blocks, or else the first few, a gap and the last.
std::vector<Range> shown_blocks(const Split& split, size_t most) {
  std::vector<Range> blocks = first_blocks(split, most);
  if (blocks.size() <= most) return blocks;
  blocks.resize(kBeforeGap + 2);
  blocks[kBeforeGap] = {};
  blocks.back() = block_at(split, split.extent() - 1);
  return blocks;
}

// A short block is drawn shorter, but with room for its label.
std::vector<Band> bands_of(const std::vector<Range>& blocks, double begin, double length) {
  const auto weight = [&](const Range& block) {
    return std::max(0.6, static_cast<double>(block.size()) / static_cast<double>(blocks[0].size()));
  };
  double total = 0;
  for (const Range& block : blocks) total += weight(block);
  std::vector<Band> bands;
  bands.reserve(blocks.size());
  for (const Range& block : blocks) {
    bands.push_back({block, begin, length * weight(block) / total});
    begin += bands.back().size;
  }
  return bands;
}

// The two dimensions that say the most: those that are split, and then the last. -1 stands for none.
std::pair<int, int> sides_of(const TensorLayout& layout) {
  std::vector<int> dims(layout.dims().size());
  std::iota(dims.begin(), dims.end(), 0);
  std::ranges::sort(dims, {}, [&](int dim) {
    return std::tuple(layout.dims()[dim].is_whole(), layout.shape()[dim] == 1, -dim);
  });
  dims.resize(2, -1);
  return std::minmax(dims[0], dims[1]);
}

// As many of the ranks as there is room for.
std::string abridged(const std::vector<int64_t>& ranks, double width) {
  const auto fits = [&](size_t letters) { return static_cast<double>(letters) * kLetter <= width - 4; };
  std::string text = list_of(ranks);
  if (fits(text.size())) return text;
  size_t end = text.find_first_of(",-");
  for (size_t at = end; at < text.find('.') && fits(at + 2); at = text.find(',', at + 1)) end = at;
  return end == std::string::npos ? text : text.substr(0, end) + ",…";
}

// Its only words of a user's are the names of axes, which hold no markup.
class Drawing {
 public:
  explicit Drawing(const TensorLayout& layout) : layout_(layout), mesh_(layout.mesh()) {}

  std::string svg() {
    const std::string title =
        fmt::format("{} of shape {} on {}", to_string(layout_), to_string(layout_.shape()), to_string(mesh_));
    paragraph(title, R"( font-weight="bold")");
    for (const std::string& fact : facts_of(layout_)) paragraph(fact);
    if (element_count(layout_.shape()) > 0) {
      grid();
      bars();
    }
    return fmt::format(
        R"(<svg xmlns="http://www.w3.org/2000/svg" class="layout" role="img" aria-label="{0}" width="{1}" )"
        R"(height="{2:.0f}" viewBox="0 0 {1} {2:.0f}" color="#1c2330" fill="currentColor" font-size="{3}" )"
        R"(font-family="ui-monospace,Menlo,Consolas,monospace"><rect class="paper" width="100%" )"
        R"(height="100%" rx="8" fill="#fff"/>{4}</svg>)",
        title, kWidth, y_ + kMargin, kFontSize, body_);
  }

 private:
  template <class... Values>
  void add(fmt::format_string<Values...> format, Values&&... values) {
    fmt::format_to(std::back_inserter(body_), format, std::forward<Values>(values)...);
  }

  // `y` is the middle of the line.
  void text(double x, double y, std::string_view words, std::string_view style = "") {
    add(R"(<text x="{:.0f}" y="{:.0f}"{}>{}</text>)", x, y + 4, style, words);
  }

  void box(double x, double y, double width, double height, std::string_view colour, double opacity) {
    add(R"(<rect x="{:.1f}" y="{:.1f}" width="{:.1f}" height="{:.1f}" rx="2" fill="{}" opacity="{}"/>)", x, y,
        width, height, colour, opacity);
  }

  void paragraph(std::string_view words, std::string_view style = "") {
    constexpr auto kLetters = static_cast<size_t>((kRight - kMargin) / kLetter);
    for (; !words.empty(); y_ += kLine) {
      const size_t end = words.size() <= kLetters
                             ? words.size()
                             : std::min(words.find_last_of(" ,", kLetters - 1), kLetters - 1) + 1;
      text(kMargin, y_ + kLine / 2.0, words.substr(0, end), style);
      words.remove_prefix(end);
    }
  }

  // Which dimensions the grid shows, and at which block of the others.
  void caption(int down, int across) {
    std::vector<std::string> parts;
    if (down >= 0) parts.push_back(fmt::format("dim {} down", down));
    if (across >= 0) parts.push_back(fmt::format("dim {} across", across));
    for (int dim = 0; dim < std::ssize(layout_.dims()); ++dim) {
      const Split& split = layout_.dims()[dim];
      if (dim != down && dim != across && !split.is_whole())
        parts.push_back(fmt::format("dim {} at {}", dim, label_of(block_at(split, 0))));
    }
    y_ += kLine / 2.0;
    paragraph(parts.empty() ? "its ranks" : fmt::format("ranks by block: {}", fmt::join(parts, ", ")),
              kFaint);
  }

  void grid() {
    const auto [down, across] = sides_of(layout_);
    caption(down, across);
    const auto split_of = [&](int dim) { return dim < 0 ? Split(1) : layout_.dims()[dim]; };
    const std::vector<Range> row_blocks = shown_blocks(split_of(down), kMostDrawnRows);
    const double height =
        down < 0 ? 44 : std::clamp(24 * static_cast<double>(row_blocks.size()), 84.0, 228.0);
    const double top = y_ + (across < 0 ? 4 : kLine + 2);
    const std::vector<Band> rows = bands_of(row_blocks, top, height);
    const double left =
        kMargin + (down < 0 ? 0 : kLetter * static_cast<double>(label_of(rows.back().range).size() + 1));
    const std::vector<Band> columns =
        bands_of(shown_blocks(split_of(across), kMostDrawnColumns), left, kRight - left);
    add(R"(<g text-anchor="middle">)");
    if (across >= 0) ruler(columns);
    Shape index(layout_.shape().size());
    for (const Band& row : rows) {
      if (down >= 0 && !row.is_gap()) {
        index[down] = row.range.begin;
        text(left - kLetter, row.middle(), label_of(row.range), kFaintToTheRight);
      }
      for (const Band& column : columns) {
        if (across >= 0) index[across] = column.range.begin;
        if (row.is_gap() || column.is_gap()) {
          text(column.middle(), row.middle(), !row.is_gap() ? "⋯" : column.is_gap() ? "⋱" : "⋮", kFaint);
        } else {
          cell(row, column, layout_.ranks_holding(index));
        }
      }
    }
    add("</g>");
    y_ = top + height;
  }

  // Where each column begins, as far as there is room, and where the last ends.
  void ruler(const std::vector<Band>& columns) {
    const auto width_of = [](const std::string& label) {
      return kLetter * static_cast<double>(label.size() + 1);
    };
    const std::string end = std::to_string(columns.back().range.end);
    text(kRight - 2, y_ + kLine / 2.0 + 2, end, kFaintToTheRight);
    double free_from = 0;
    for (const Band& column : columns) {
      const std::string label = std::to_string(column.range.begin);
      if (column.is_gap() || column.begin < free_from ||
          column.begin + width_of(label) > kRight - width_of(end))
        continue;
      text(column.begin, y_ + kLine / 2.0 + 2, label, R"( opacity=".7" text-anchor="start")");
      free_from = column.begin + width_of(label);
    }
  }

  // Blocks with the same holders have one colour. Parts that are yet to be merged look like a stack.
  void cell(const Band& row, const Band& column, const std::vector<int64_t>& ranks) {
    const char* colour =
        kColours[holders_.try_emplace(ranks[0], holders_.size()).first->second % kColours.size()];
    add(R"(<g class="block"><title>{} {}</title>)", ranks.size() == 1 ? "rank" : "ranks", list_of(ranks));
    const double shift = layout_.pending().empty() ? 0 : 4, width = column.size - 2 - shift;
    if (shift > 0) box(column.begin + shift, row.begin + shift, width, row.size - 2 - shift, colour, 0.25);
    box(column.begin, row.begin, width, row.size - 2 - shift, colour, 0.3);
    text(column.begin + width / 2, row.middle() - 1 - shift / 2, abridged(ranks, width));
    add("</g>");
  }

  void bars() {
    if (std::ranges::all_of(layout_.dims(), &Split::is_whole)) return;
    y_ += kLine / 2.0;
    paragraph(fmt::format("what rank {} holds of each dimension", mesh_.rank_at(0)), kFaint);
    for (size_t dim = 0; dim < layout_.dims().size(); ++dim, y_ += kLine + 2) {
      const Split& split = layout_.dims()[dim];
      text(kMargin, y_ + 10, fmt::format("dim {}", dim));
      bar(split, 56, 176);
      text(242, y_ + 10,
           split.is_whole() ? fmt::format("all {}", split.extent())
                            : fmt::format("{} of {}, by {}", split.local_extent(0), split.extent(),
                                          to_string(split.axes(), mesh_)));
    }
  }

  void bar(const Split& split, double left, double width) {
    constexpr int64_t kMostStripes = 48;
    box(left, y_ + 5, width, 10, "currentColor", 0.12);
    int64_t stripes = 1;
    for (const Digit& digit : split.digits()) {
      if (digit.is_local())
        stripes = std::min(stripes * std::min(digit.axis.count, kMostStripes + 1), kMostStripes + 1);
    }
    if (stripes > kMostStripes) {
      add(R"(<path d="M{} {}h{}" stroke="{}" stroke-width="10" stroke-dasharray="1 2"/>)", left, y_ + 10,
          width, kColours[0]);
      return;
    }
    const double scale = width / static_cast<double>(split.extent());
    for (const Range& range : split.ranges(0)) {
      box(left + scale * static_cast<double>(range.begin), y_ + 5,
          std::max(1.5, scale * static_cast<double>(range.size())), 10, kColours[0], 0.9);
    }
  }

  static constexpr std::string_view kFaint = R"( opacity=".7")";
  static constexpr std::string_view kFaintToTheRight = R"( opacity=".7" text-anchor="end")";

  const TensorLayout& layout_;
  const Mesh& mesh_;
  std::map<int64_t, size_t> holders_;  // By their first rank: in which order they appeared.
  std::string body_;
  double y_ = kMargin - 4;
};

}  // namespace

std::string layout_svg(const TensorLayout& layout) { return Drawing(layout).svg(); }

}  // namespace shardplan
