#include "planner/choose.h"

#include <algorithm>
#include <functional>
#include <future>
#include <random>
#include <utility>

#include "common/fail.h"
#include "common/interruption.h"

#include "planner/recipes.h"
#include "planner/search.h"

namespace shardplan {
namespace {

// The solver first takes the collectives on weights to be nearly free. If the timeline cannot hide them after
// all, it counts them in full, and then bisects the share, towards where the links are as busy as the stream.
constexpr double kLeastExposure = 0.03;
constexpr int kMostRounds = 6;
constexpr double kHiddenEnough = 1.03;
constexpr double kAsGood = 1.003;
constexpr double kWorthUnfolding = 0.995;
// The unfolded search seldom finds a better plan, and its bound rises little after the first sweeps.
constexpr double kPatienceUnfolded = 0.1;

// One axis, and the ways to have two whose minor axis lies within a node or is made of a few whole nodes.
// Within one node their order makes no difference. The likeliest come first.
std::vector<Mesh> meshes_of(int64_t devices, const Cluster& cluster) {
  const int64_t node = cluster.node_size();
  std::vector<int64_t> minors;
  for (int64_t minor = 2; minor <= devices / 2; ++minor) {
    const int64_t major = devices / minor;
    const bool spans_few_nodes = minor % node == 0 && minor <= std::max(major, 2 * node);
    if (devices % minor == 0 && (devices <= node ? minor >= major : minor <= node || spans_few_nodes))
      minors.push_back(minor);
  }
  std::ranges::sort(minors, {},
                    [&](int64_t minor) { return std::pair(minor > node, std::abs(minor - node)); });
  std::vector<Mesh> meshes;
  meshes.reserve(minors.size() + 1);
  for (const int64_t minor : minors) meshes.push_back(Mesh({{"x", devices / minor}, {"y", minor}}));
  meshes.insert(devices <= node ? meshes.begin() : meshes.end(), Mesh({{"x", devices}}));
  return meshes;
}

// Those on which the target can express the pins.
std::vector<Mesh> suitable(std::vector<Mesh> meshes, const Brief& brief) {
  const PlanOptions& options = brief.options;
  if (!options.target) return meshes;
  const Variant& own = brief.variants[brief.first_variant];
  std::erase_if(meshes, [&](const Mesh& mesh) {
    const Pins pins = resolve_pins(own.graph(), own.pins, mesh, options.mesh.has_value());
    return why_inexpressible(own.graph(), pins, *options.target).has_value();
  });
  return meshes;
}

// If none is suitable, the search fails on the first, and says why.
std::vector<Mesh> meshes_to_search(const Brief& brief) {
  const PlanOptions& options = brief.options;
  if (options.mesh) return {*options.mesh};
  if (options.search == Search::kPropagate || options.search == Search::kDataParallel)
    return {Mesh({{"x", *options.devices}})};
  std::vector<Mesh> meshes = suitable(meshes_of(*options.devices, *options.cluster), brief);
  if (meshes.empty()) return {Mesh({{"x", *options.devices}})};
  if (options.search != Search::kRandom) return meshes;
  return {meshes[std::mt19937_64(~options.seed)() % meshes.size()]};
}

std::vector<Mesh> meshes_to_follow(Recipe recipe, const PlanOptions& options) {
  if (!options.mesh) return meshes_for(recipe, *options.devices, *options.cluster);
  return can_follow(recipe, *options.mesh) ? std::vector{*options.mesh} : std::vector<Mesh>();
}

// The best of the choices so far.
class Contest {
 public:
  Contest(const Brief& brief, std::optional<Recipe> recipe) : brief_(brief), recipe_(recipe) {}

  std::optional<Choice> result() && {
    if (best_) best_->outcome.proven_not_to_fit = none_fits_;
    return std::move(best_);
  }

  // Balancing takes many searches, so it waits until every mesh has had its first. The best lead then tends
  // to rule out the others.
  void try_meshes(const std::vector<Mesh>& meshes) {
    in_pairs(meshes.size(), [&](Contest& own, size_t index) {
      own.scout(brief_.catalog_for(meshes[index], brief_.first_variant), brief_.first_variant);
    });
    std::vector<Lead> leads = std::exchange(leads_, {});
    std::ranges::stable_sort(leads, {}, [](const Lead& lead) { return lead.trial.ideal(); });
    in_pairs(leads.size(), [&](Contest& own, size_t index) {
      own.leads_.push_back(std::move(leads[index]));
      own.follow_leads();
    });
  }

  // The bound of a folded search holds only for plans that split equal layers alike. This gets one for all
  // plans.
  void unfold() {
    if (brief_.must_fit || !best_->outcome.fits || !is_worth_folding(brief_.variants[best_->variant].graph()))
      return;
    const Outcome& folded = best_->outcome;
    Task task = brief_.task_for(*catalog_, best_->variant, recipe_, best_->exposure);
    task.folds = false;
    task.patience = kPatienceUnfolded;
    task.must_fit = true;
    task.seconds_to_beat = kWorthUnfolding * folded.estimate;
    Proof proof;
    std::optional<Outcome> free = search_mesh(std::move(task), proof);
    // Layers that are alike are easier to read and to carry out, which is worth a little time.
    if (free && free->forecast.seconds < kWorthUnfolding * folded.forecast.seconds) {
      best_->outcome = *std::move(free);
    } else {
      best_->outcome.gap = proof.gap_of(folded);
    }
  }

  void try_mesh(const std::shared_ptr<Catalog>& catalog) {
    scout(catalog, brief_.first_variant);
    follow_leads();
  }

 private:
  // What one search came to, if a plan fits.
  struct Trial {
    double exposure;
    double estimate;
    double unhidden;
    bool is_hidden;
    bool has_room;

    // The stream and two levels of links, all busy throughout, could do no better.
    double ideal() const { return estimate / (1 + 2 * exposure); }
    // A plan that is also the best at another exposure is the best at all those between.
    bool serves_as(const Trial& other) const {
      return unhidden + (estimate - unhidden) * other.exposure / exposure <= kAsGood * other.estimate;
    }
  };

  // A first search whose collectives the timeline could not hide.
  struct Lead {
    std::shared_ptr<Catalog> catalog;
    size_t variant;
    Trial trial;
  };

  // Whatever the number of cores, so that the answer does not depend on it.
  void in_pairs(size_t count, const std::function<void(Contest&, size_t)>& search) {
    constexpr size_t kAtOnce = 2;
    for (size_t first = 0; first < count && !is_over(); first += kAtOnce) {
      std::vector<std::future<Contest>> searches;
      for (size_t index = first; index < std::min(count, first + kAtOnce); ++index) {
        searches.push_back(std::async(index == first ? std::launch::deferred : std::launch::async,
                                      interruptible([own = fork(), index, &search]() mutable {
                                        search(own, index);
                                        return std::move(own);
                                      })));
      }
      for (auto& running : searches) join(running.get());
    }
  }

  Contest fork() const {
    Contest own(brief_, recipe_);
    own.to_beat_ = to_beat_;
    own.best_seconds_ = best_seconds_;
    return own;
  }

  void join(Contest other) {
    none_fits_ &= other.none_fits_;
    std::ranges::move(other.leads_, std::back_inserter(leads_));
    if (other.best_) offer(*std::move(other.best_), other.catalog_);
  }

  // A plan in hand that fits ends the search at the deadline, and so does any when more could not fit either.
  bool is_over() {
    const bool over = (best_ || brief_.must_fit) && brief_.deadline.has_passed();
    none_fits_ &= !over;
    return over;
  }

  void offer(Choice choice, const std::shared_ptr<Catalog>& catalog) {
    if (best_ && !is_better(choice.outcome, best_->outcome)) return;
    // A rival's estimate may be above its time on the timeline by as much as this one's is.
    const Outcome& outcome = choice.outcome;
    if (outcome.fits) {
      best_seconds_ = std::min(best_seconds_, outcome.forecast.seconds);
      to_beat_ = std::max(best_seconds_, choice.exposure == kLeastExposure || recipe_ ? outcome.estimate : 0);
    }
    best_ = std::move(choice);
    catalog_ = catalog;
  }

  // Within a recipe, what is left to choose should move the least.
  bool may_hide() const {
    const std::optional<TrainingOptions>& training = brief_.options.training;
    return training && training->overlap != Overlap::kNone && brief_.options.search == Search::kAuto &&
           !recipe_;
  }

  bool is_worth_balancing(const Trial& trial) const {
    return may_hide() && !brief_.must_fit && !brief_.deadline.has_passed() &&
           kHiddenEnough * trial.ideal() < best_seconds_;
  }

  // Recomputes more and more, until there is memory to spare or a lead.
  void scout(const std::shared_ptr<Catalog>& catalog, size_t variant) {
    for (; variant < brief_.variants.size() && !is_over(); ++variant) {
      const auto trial = search(catalog, variant, may_hide() ? kLeastExposure : 1, to_beat_);
      if (!trial) continue;
      if (!trial->is_hidden && is_worth_balancing(*trial))
        return leads_.push_back({catalog, variant, *trial});
      if (trial->has_room) return;
    }
  }

  void follow_leads() {
    while (!leads_.empty()) {
      const Lead lead = std::move(leads_.back());
      leads_.pop_back();
      balance(lead);
      if (!lead.trial.has_room) scout(lead.catalog, lead.variant + 1);
    }
  }

  void balance(const Lead& lead) {
    std::optional<Trial> trial = lead.trial;
    Trial too_low = lead.trial, too_high = lead.trial;
    for (int round = 1; round < kMostRounds && is_worth_balancing(*trial); ++round) {
      const double exposure = round == 1 ? 1 : (too_low.exposure + too_high.exposure) / 2;
      trial = search(lead.catalog, lead.variant, exposure, std::nullopt);
      if (!trial) return;
      (round == 1 || trial->is_hidden ? too_high : too_low) = *trial;
      if (too_low.serves_as(too_high)) return;
    }
  }

  std::optional<Trial> search(const std::shared_ptr<Catalog>& catalog, size_t variant, double exposure,
                              std::optional<double> seconds_to_beat) {
    const bool is_last = variant + 1 == brief_.variants.size();
    Task task = brief_.task_for(*catalog, variant, recipe_, exposure);
    task.must_fit = !is_last || brief_.must_fit || to_beat_;
    task.seconds_to_beat = seconds_to_beat;
    std::optional<Outcome> outcome = search_mesh(std::move(task));
    if (is_last) none_fits_ &= outcome && outcome->proven_not_to_fit;
    if (!outcome) return std::nullopt;
    const bool fits = outcome->fits;
    const Trial trial = {.exposure = exposure,
                         .estimate = outcome->estimate,
                         .unhidden = outcome->unhidden,
                         .is_hidden = outcome->forecast.seconds <= kHiddenEnough * outcome->unhidden,
                         .has_room = !outcome->is_cramped || brief_.options.search != Search::kAuto};
    offer({*std::move(outcome), variant, recipe_, exposure}, catalog);
    return fits ? std::optional(trial) : std::nullopt;
  }

  const Brief& brief_;
  std::optional<Recipe> recipe_;
  std::optional<Choice> best_;
  std::shared_ptr<Catalog> catalog_;  // Of its mesh.
  double best_seconds_ = std::numeric_limits<double>::infinity();
  std::optional<double> to_beat_;
  std::vector<Lead> leads_;
  bool none_fits_ = true;
};

// Recipes on the same mesh share its catalog.
class RecipeSearch {
 public:
  explicit RecipeSearch(const Brief& brief) : brief_(brief) {}

  std::optional<Choice> follow(Recipe recipe, const std::vector<Mesh>& meshes) {
    Contest contest(brief_, recipe);
    for (const Mesh& mesh : meshes) {
      contest.try_mesh(catalogs_.try_emplace(to_string(mesh), brief_.catalog_for(mesh, brief_.first_variant))
                           .first->second);
    }
    return std::move(contest).result();
  }

 private:
  const Brief& brief_;
  std::map<std::string, std::shared_ptr<Catalog>> catalogs_;
};

std::optional<Choice> best_recipe(const Brief& brief, std::vector<Alternative>& recipes) {
  RecipeSearch search(brief);
  std::optional<Choice> best;
  for (const Recipe recipe : kRecipes) {
    if (best && best->outcome.fits && (brief.must_fit || brief.deadline.has_passed())) break;
    std::optional<Choice> choice =
        search.follow(recipe, suitable(meshes_to_follow(recipe, brief.options), brief));
    if (!choice) continue;
    recipes.push_back(brief.describe(std::string(name_of(recipe)), *choice));
    if (!best || is_better(choice->outcome, best->outcome)) best = std::move(choice);
  }
  return best;
}

}  // namespace

std::shared_ptr<Catalog> Brief::catalog_for(const Mesh& mesh, size_t variant) const {
  return std::make_shared<Catalog>(variants[variant].graph(), variants[variant].factorings, mesh,
                                   *options.cluster, options.target);
}

Task Brief::task_for(Catalog& catalog, size_t variant, std::optional<Recipe> recipe, double exposure) const {
  const Variant& own = variants[variant];
  catalog.turn_to(own.graph(), own.factorings);
  Pins pins = resolve_pins(own.graph(), own.pins, catalog.mesh(), options.mesh.has_value());
  if (const auto reason =
          options.target ? why_inexpressible(own.graph(), pins, *options.target) : std::nullopt)
    fail("{}", *reason);
  if (recipe) pins.recipe = std::make_shared<RecipeRules>(catalog, *recipe);
  return {catalog, std::move(pins), options, deadline, exposure};
}

Alternative Brief::describe(std::string name, const Choice& choice) const {
  const Outcome& outcome = choice.outcome;
  return {std::move(name),          to_string(outcome.program.mesh), variants[choice.variant].recompute,
          outcome.forecast.seconds, outcome.forecast.peak_bytes,     outcome.fits};
}

std::optional<Choice> choose(const Brief& brief, std::vector<Alternative>& recipes) {
  const PlanOptions& options = brief.options;
  if (options.training && options.training->recipe) {
    const Recipe recipe = *options.training->recipe;
    const std::vector<Mesh> all = meshes_to_follow(recipe, options), meshes = suitable(all, brief);
    if (all.empty()) fail("the recipe {} needs a mesh of two axes, such as dp=2,tp=4", name_of(recipe));
    return RecipeSearch(brief).follow(recipe, meshes.empty() ? all : meshes);
  }
  const bool compares = options.training && options.search == Search::kAuto;
  auto recipe_search =
      std::async(compares && !brief.must_fit ? std::launch::async : std::launch::deferred,
                 interruptible([&] { return compares ? best_recipe(brief, recipes) : std::nullopt; }));
  // Where any plan that fits will do, a recipe is the quicker way to one.
  std::optional<Choice> recipe = brief.must_fit ? recipe_search.get() : std::nullopt;
  if (recipe) return recipe;
  Contest contest(brief, std::nullopt);
  contest.try_meshes(meshes_to_search(brief));
  if (compares) contest.unfold();
  std::optional<Choice> found = std::move(contest).result();
  if (recipe_search.valid()) recipe = recipe_search.get();
  if (!recipe || !is_better(recipe->outcome, found->outcome)) return found;
  // It is faster than a plan that is this close to the bound.
  if (found->outcome.fits) recipe->outcome.gap = found->outcome.gap;
  recipe->outcome.proven_not_to_fit = found->outcome.proven_not_to_fit;
  return recipe;
}

}  // namespace shardplan
