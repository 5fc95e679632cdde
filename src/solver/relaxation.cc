#include "solver/relaxation.h"

#include <algorithm>
#include <cmath>

#include "solver/min_plus.h"

namespace shardplan::solver {

Relaxation::Relaxation(const Model& model)
    : model_(model),
      alive_(model.label_count, 1),
      priced_(model.label_count),
      regrets_(model.label_count),
      rounded_(model.size()) {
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
  earlier_messages_.resize(messages);
}

void Relaxation::restart(const Alive& alive, const Messages* messages) {
  std::ranges::copy(alive, alive_.begin());
  if (messages != nullptr) messages_ = *messages;
  std::ranges::replace(messages_, kInfinite, 0.0);  // They may speak of labels that live again.
  momentum_ = 0;
  last_bound_ = kInfinite;
  work_ += 4 * messages_.size();
}

std::vector<int> Relaxation::live_labels(int node) const {
  std::vector<int> labels;
  for (int label = 0; label < model_.nodes[node].size(); ++label) {
    if (is_alive(node, label)) labels.push_back(label);
  }
  return labels;
}

double Relaxation::sweep(const Prices& prices, int64_t allowance, double cutoff) {
  charge(prices);
  extrapolate();
  double base = model_.constant - model_.rounding_error(prices.total());
  for (const auto& [point, price] : prices.sparse()) base -= price * (model_.room[point] + allowance);
  double bound = base + pass_backward();
  if (bound <= cutoff) bound = base + pass_forward(bound, cutoff);
  momentum_ = bound < last_bound_ ? 0.3 * momentum_ : std::min(0.2 + 0.8 * momentum_, 0.9);
  last_bound_ = bound;
  return bound;
}

void Relaxation::charge(const Prices& prices) {
  for (int node = 0; node < model_.size(); ++node) {
    prices.charge(model_.nodes[node], {&priced_[first_[node]], model_.nodes[node].costs.size()});
    work_ += 2 * model_.nodes[node].holds.size() * (model_.nodes[node].size() + 10);
  }
  for (size_t label = 0; label < priced_.size(); ++label) {
    if (alive_[label] == 0) priced_[label] = kInfinite;
  }
  work_ += 2000 + 10 * model_.label_count;
}

// Messages creep the same way for hundreds of sweeps, so push them on for as long as the bound rises.
void Relaxation::extrapolate() {
  for (size_t i = 0; i < messages_.size(); ++i) {
    const double change = messages_[i] - earlier_messages_[i];
    earlier_messages_[i] = messages_[i];
    messages_[i] += momentum_ * (std::abs(change) < kInfinite ? change : 0);
  }
  work_ += 4 * messages_.size();
}

// Each pass splits the costs among chains of nodes, and returns the sum of the chains' least costs.
double Relaxation::pass_backward() {
  double total = 0;
  for (int node = model_.size() - 1; node >= 0; --node) {
    total += gather(node);
    if (total == kInfinite) break;
    total += scatter(node, false);
  }
  return total;
}

// Straight after a backward pass that gave `bound`, regrets are exact for the chains. So this pass can also
// kill and round.
double Relaxation::pass_forward(double bound, double cutoff) {
  double total = 0;
  for (int node = 0; node < model_.size(); ++node) {
    total += gather(node);
    if (total == kInfinite) break;
    kill_dearer(node, bound, cutoff);
    round(node);
    total += scatter(node, true);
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
    if (regrets[label] == kInfinite) {
      kill(node, label);
    } else {
      live_.push_back(label);
      least = std::min(least, regrets[label]);
    }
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
    alive_[at] = 0;
    priced_[at] = regrets_[at] = kInfinite;
    return true;
  });
}

// Takes the best label given those already taken, and the messages from the nodes still to come.
void Relaxation::round(int node) {
  const std::vector<Model::Arc>& arcs = model_.nodes[node].arcs;
  for (const int label : live_) scratch_[label] = regret(node, label);
  for (int arc = 0; arc < arcs.size(); ++arc) {
    if (arcs[arc].to > node) continue;
    const double* paid = arcs[arc].column(rounded_[arcs[arc].to]);
    const double* expected = inbox(node, arc);
    for (const int label : live_) scratch_[label] += paid[label] - expected[label];
  }
  rounded_[node] =
      std::ranges::min(live_, {}, [&](int label) { return std::pair(scratch_[label], regret(node, label)); });
}

// Sends messages to the neighbours that the pass has yet to reach. Returns the constants taken out of them.
double Relaxation::scatter(int node, bool forward) {
  const std::vector<Model::Arc>& arcs = model_.nodes[node].arcs;
  const auto is_ahead = [&](const Model::Arc& arc) { return (arc.to > node) == forward; };
  const int ahead = std::ranges::count_if(arcs, is_ahead);
  const int chains = std::max<int>(ahead, arcs.size() - ahead);
  double total = 0;
  for (int arc = 0; arc < arcs.size(); ++arc) {
    if (is_ahead(arcs[arc])) total += send(node, arc, 1.0 / chains);
  }
  return total;
}

// Hands `share` of the node's regrets along an arc. Returns the constant taken out of the message.
double Relaxation::send(int node, int arc, double share) {
  const Model::Arc& edge = model_.nodes[node].arcs[arc];
  const double* regrets = &regrets_[first_[node]];
  const double* received = inbox(node, arc);
  double least = kInfinite;
  for (const int label : live_) {
    scratch_[label] = share * regrets[label] - received[label];
    least = std::min(least, scratch_[label]);
  }
  for (const int label : live_) scratch_[label] -= least;
  const std::span message(inbox(edge.to, edge.twin), edge.columns);
  min_plus(edge.by_row, live_, scratch_.data(), message);
  work_ += 250 + (live_.size() + 2) * message.size();
  return least;
}

}  // namespace shardplan::solver
