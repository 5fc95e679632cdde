#include "shardplan/solver/iopddl.h"

#include <array>
#include <map>
#include <set>
#include <unordered_map>
#include <utility>

#include "common/fail.h"
#include "solver/exact.h"
#include "solver/json_cursor.h"

namespace shardplan::solver {
namespace {

using Pair = std::array<int64_t, 2>;

class Reader {
 public:
  explicit Reader(FileReader& file) : json_(file) {}

  Problem read() {
    read_object({{"problem", [&] { read_problem(); }}});
    json_.expect_end();
    add_holds();
    add_edges();
    validate(problem_);
    return std::move(problem_);
  }

 private:
  using Members = std::map<std::string, std::function<void()>>;

  // Reads each of `members` once, and skips any other.
  void read_object(const Members& members, std::string_view optional = {}) {
    std::set<std::string> seen;
    json_.each_member([&](const std::string& key) {
      const auto member = members.find(key);
      // A limit that is misspelt or misplaced must not pass for no limit.
      if (member == members.end() && (key.find("limit") != std::string::npos || key.starts_with("usage_"))) {
        fail("unknown key \"{}\" here; the limit is \"usage_limit\", inside \"problem\"", key);
      }
      if (member == members.end()) return json_.skip_value();
      if (!seen.insert(key).second) fail("\"{}\" is given twice", key);
      within(key, member->second);
    });
    for (const auto& [key, read] : members) {
      if (key != optional && !seen.contains(key)) fail("\"{}\" is missing", key);
    }
  }

  void read_problem() {
    const Members nodes = {{"costs", [&] { read_lists(problem_.costs); }},
                           {"usages", [&] { read_lists(usages_); }},
                           {"intervals", [&] { read_pairs(intervals_); }}};
    const Members edges = {{"nodes", [&] { read_pairs(ends_); }}, {"costs", [&] { read_tables(); }}};
    read_object({{"nodes", [&] { read_object(nodes); }},
                 {"edges", [&] { read_object(edges); }},
                 {"usage_limit", [&] { read_limit(); }}},
                "usage_limit");
  }

  void read_limit() {
    if (!json_.accept("null")) problem_.memory_limit = json_.integer();
  }

  void read_lists(std::vector<std::vector<int64_t>>& lists) {
    json_.each_element([&] { lists.push_back(json_.integers()); });
  }

  void read_pairs(std::vector<Pair>& pairs) {
    json_.each_element([&] {
      const std::vector<int64_t> pair = json_.integers();
      if (pair.size() != 2) fail("entry {} has {} numbers, not 2", pairs.size(), pair.size());
      pairs.push_back({pair[0], pair[1]});
    });
  }

  void read_tables() {
    std::unordered_map<std::string, int> known;
    std::string text;
    json_.each_element([&] {
      text = json_.peek_list();
      const auto [table, is_new] = known.try_emplace(text, problem_.tables.size());
      if (is_new) {
        problem_.tables.push_back(json_.integers());
      } else {
        json_.advance(text.size());
      }
      table_of_edge_.push_back(table->second);
    });
  }

  void add_holds() {
    const size_t count = problem_.costs.size();
    if (usages_.size() != count || intervals_.size() != count) {
      fail("the nodes have {} costs, {} usages and {} intervals; each needs one of each", count,
           usages_.size(), intervals_.size());
    }
    for (int node = 0; node < count; ++node) {
      problem_.holds.push_back({node, intervals_[node][0], intervals_[node][1], std::move(usages_[node])});
    }
  }

  void add_edges() {
    if (ends_.size() != table_of_edge_.size()) {
      fail("the edges have {} pairs of nodes but {} lists of costs", ends_.size(), table_of_edge_.size());
    }
    for (size_t edge = 0; edge < ends_.size(); ++edge) {
      for (const int64_t node : ends_[edge]) {
        if (!std::in_range<int>(node)) fail("edge {} names node {}, which does not exist", edge, node);
      }
      problem_.edges.push_back(
          {static_cast<int>(ends_[edge][0]), static_cast<int>(ends_[edge][1]), table_of_edge_[edge]});
    }
  }

  JsonCursor json_;
  Problem problem_;
  std::vector<std::vector<int64_t>> usages_;
  std::vector<Pair> intervals_;
  std::vector<Pair> ends_;
  std::vector<int> table_of_edge_;
};

}  // namespace

Problem read_iopddl(const std::filesystem::path& path) {
  FileReader file(path);
  return within(path.string(), [&] { return Reader(file).read(); });
}

}  // namespace shardplan::solver
