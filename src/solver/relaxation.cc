#include "solver/relaxation.h"

#include <algorithm>

#include "solver/min_plus.h"

namespace shardplan::solver {

Relaxation::Relaxation(const Model& model)
    : model_(model),
      alive_(model.label_count, true),
      priced_(model.label_count),
      regrets_(model.label_count),
      rounded_(model.size()),
      slack_(model.size()) {
  int labels = 0;
  size_t messages = 0;
  for (const Model::Node& node : model.nodes) {
    first_.push_back(labels);
    inbox_.push_back(messages);
    labels += node.size();
    messages += node.arcs.size() * node.size();
    scratch_.resize(std::max(scratch_.size(), node.costs.size()));
  }
  messages_.resize(messages);
}

std::vector<int> Relaxation::live_labels(int node) const {
  std::vector<int> labels;
  for (int label = 0; label < model_.nodes[node].size(); ++label) {
    if (is_alive(node, label)) labels.push_back(label);
  }
  return labels;
}

double Relaxation::sweep(const Prices& prices, int64_t allowance, double cutoff, bool reversed) {
  for (int node = 0; node < model_.size(); ++node) {
    prices.charge(model_.nodes[node], {&priced_[first_[node]], model_.nodes[node].costs.size()});
    work_ += 2 * model_.nodes[node].holds.size() * (model_.nodes[node].size() + 10);
  }
  for (size_t label = 0; label < priced_.size(); ++label) {
    if (!alive_[label]) priced_[label] = kInfinite;
  }
  double base = model_.constant - model_.rounding_error(prices.total());
  for (int point = 0; point < model_.points(); ++point) {
    base -= prices.at()[point] * (model_.room[point] + allowance);
  }
  work_ += 2000 + 20 * (model_.points() + model_.label_count);
  const double first = base + pass(reversed, nullptr, cutoff);
  if (first > cutoff) return first;
  return base + pass(!reversed, &first, cutoff);
}

// Returns the sum of the least costs of all chains. Given the `bound` of the pass before, which ran the other
// way at the same prices, the regrets are exact for those chains, and so this pass also kills and rounds.
double Relaxation::pass(bool forward, const double* bound, double cutoff) {
  double total = 0;
  for (int step = 0; step < model_.size(); ++step) {
    const int node = forward ? step : model_.size() - 1 - step;
    const std::vector<Model::Arc>& arcs = model_.nodes[node].arcs;
    total += gather(node);
    if (total == kInfinite) return total;
    if (bound != nullptr) {
      kill_dearer(node, *bound, cutoff);
      round(node, forward);
    }
    const int ahead = std::ranges::count_if(arcs, [&](auto& arc) { return is_ahead(node, arc, forward); });
    const int chains = std::max<int>(ahead, arcs.size() - ahead);
    for (int arc = 0; arc < arcs.size(); ++arc) {
      if (is_ahead(node, arcs[arc], forward)) total += send(node, arc, 1.0 / chains);
    }
  }
  return total;
}

// Sets the node's regrets and `live_`, and returns the least that it costs with its messages.
double Relaxation::gather(int node) {
  const int size = model_.nodes[node].size();
  double* regrets = &regrets_[first_[node]];
  std::copy_n(&priced_[first_[node]], size, regrets);
  for (int arc = 0; arc < model_.nodes[node].arcs.size(); ++arc) {
    std::transform(regrets, regrets + size, inbox(node, arc), regrets, std::plus());
  }
  double least = kInfinite;
  live_.clear();
  for (int label = 0; label < size; ++label) {
    if (regrets[label] == kInfinite) continue;
    live_.push_back(label);
    least = std::min(least, regrets[label]);
  }
  for (const int label : live_) regrets[label] -= least;
  work_ += 200 + size * (10 + model_.nodes[node].arcs.size());
  return least;
}

void Relaxation::kill_dearer(int node, double bound, double cutoff) {
  std::erase_if(live_, [&](int label) {
    const int at = index(node, label);
    if (bound + regrets_[at] <= cutoff) return false;
    cheapest_killed_ = std::min(cheapest_killed_, bound + regrets_[at]);
    alive_[at] = false;
    priced_[at] = regrets_[at] = kInfinite;
    return true;
  });
}

// Takes the best label given those already taken, and the messages from the nodes still to come.
void Relaxation::round(int node, bool forward) {
  const std::vector<Model::Arc>& arcs = model_.nodes[node].arcs;
  const std::span<const double> regrets = this->regrets(node);
  for (const int label : live_) scratch_[label] = regrets[label];
  for (int arc = 0; arc < arcs.size(); ++arc) {
    if (is_ahead(node, arcs[arc], forward)) continue;
    const double* paid = model_.column(arcs[arc], rounded_[arcs[arc].to]);
    const double* expected = inbox(node, arc);
    for (const int label : live_) scratch_[label] += paid[label] - expected[label];
  }
  rounded_[node] = std::ranges::min(live_, {}, [&](int l) { return std::pair(scratch_[l], regrets[l]); });
  slack_[node] = regrets[rounded_[node]];
}

// Hands `share` of the node's regrets along an arc. Returns the constant taken out of the message.
double Relaxation::send(int node, int arc, double share) {
  const Model::Arc& edge = model_.nodes[node].arcs[arc];
  const double* regrets = &regrets_[first_[node]];
  const double* received = inbox(node, arc);
  for (const int label : live_) scratch_[label] = share * regrets[label] - received[label];
  const std::span message(inbox(edge.to, edge.twin), model_.nodes[edge.to].size());
  min_plus(edge.near().rest.data(), live_, scratch_.data(), message);
  work_ += 200 + (live_.size() + 10) * message.size();

  double* priced = &priced_[first_[edge.to]];
  double least = kInfinite;
  for (size_t label = 0; label < message.size(); ++label) {
    if (priced[label] < kInfinite) least = std::min(least, message[label]);
  }
  for (size_t label = 0; label < message.size(); ++label) {
    if (message[label] < kInfinite && least < kInfinite) {
      message[label] -= least;
    } else {  // No live label here goes with that one. Messages stay finite, to serve when it lives again.
      message[label] = 0;
      priced[label] = kInfinite;
      kill(edge.to, label);
    }
  }
  return least;
}

}  // namespace shardplan::solver
