#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <vector>

#include "solver/table.h"

namespace shardplan::solver {

// One label for each node of a Model.
using Labels = std::vector<int>;

// Effort is counted, never timed, so that a search repeats exactly. One unit is about one table entry read.
using Work = int64_t;

// The problem as the search sees it. A label stands for choices of one or many of the problem's nodes, a
// forbidden cost is infinite, no cost is negative, and time is a row of the points where memory may run out.
struct Model {
  // Bytes by label, held at the points begin <= point < end.
  struct Hold {
    int begin;
    int end;
    std::vector<int64_t> bytes;
  };
  // An edge as one of its ends sees it.
  struct Arc {
    const Table::Side& near() const { return table->sides[side]; }
    // What it costs for one label of this end, by label of the other.
    const double* row(size_t label) const { return by_row + label * columns; }
    // What it costs for one label of the other end, by label of this.
    const double* column(size_t label) const { return by_column + label * rows; }

    int to;
    int twin;  // The same edge among the arcs of `to`.
    std::shared_ptr<const Table> table;
    int side;
    // Copied out of the table, to spare the inner loops a cache miss.
    int rows = near().alone.size();
    int columns = table->sides[1 - side].alone.size();
    const double* by_row = near().rest.data();
    const double* by_column = table->sides[1 - side].rest.data();
  };
  struct Node {
    std::vector<double> costs;
    std::vector<Hold> holds;
    std::vector<Arc> arcs;

    int size() const { return costs.size(); }
  };

  // Adds an edge that pays the table's rest; `u` is on its side `side`.
  void link(int u, int v, const std::shared_ptr<const Table>& table, int side = 0);
  // Adds an edge that pays the whole table.
  void add_edge(int u, int v, const std::shared_ptr<const Table>& table);
  // Call once all is added: drops the points and holds that cannot matter, and takes the measures below.
  void finish();

  int size() const { return nodes.size(); }
  int points() const { return room.size(); }
  int64_t least_room() const { return room.empty() ? 0 : std::ranges::min(room); }
  // Bytes held beyond the room and the `allowance`, by point; negative where there are some to spare.
  std::vector<int64_t> excess(const Labels& labels, int64_t allowance = 0) const;
  // What a bound gives up to stay valid in floating point, when the prices of all points add up to this.
  double rounding_error(double total_price = 0) const {
    return 0x1p-46 * (1e6 + ceiling + 2 * total_price * most_bytes);
  }

  std::vector<Node> nodes;
  double constant = 0;
  std::vector<int64_t> room;   // By point.
  std::vector<int64_t> times;  // By point: its time in the problem, which models of one problem share.

  double ceiling = 0;      // No finite total is greater.
  int64_t most_bytes = 0;  // Every hold at its largest, added up.
  int64_t label_count = 0;
  int64_t arc_count = 0;
  int64_t hold_count = 0;
  int64_t entry_count = 0;  // Of all edges' tables, as if none were shared.
};

}  // namespace shardplan::solver
