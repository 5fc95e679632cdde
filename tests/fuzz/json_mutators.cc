#include "common/json.h"
#include "frontend/ops/ops.h"
#include "fuzz/mutators.h"

namespace shardplan::fuzz {
namespace {

// Discarded if it is not JSON.
Json tree_of(const std::string& text) {
  try {
    return parse_json(text);
  } catch (const Error&) {
    return Json::value_t::discarded;
  }
}

std::string text_from(const Json& json) { return json.dump(-1, ' ', false, Json::error_handler_t::replace); }

// A value, and the key that it or its list lies under.
using Place = std::pair<std::string, Json*>;

void collect_places(Json& json, const std::string& key, std::vector<Place>& places) {
  places.emplace_back(key, &json);
  if (!json.is_structured()) return;
  for (auto entry = json.begin(); entry != json.end(); ++entry)
    collect_places(*entry, json.is_object() ? entry.key() : key + "[]", places);
}

Json odd_value(Random& random) {
  if (one_in(6, random)) return odd_real(random);
  if (one_in(2, random)) return odd_integer(1, random);
  Json list = Json::array();
  for (size_t count = random() % 5; count > 0; --count) list.push_back(odd_integer(1, random));
  return list;
}

class JsonMutator {
 public:
  explicit JsonMutator(const Inputs& seeds) : seeds_(seeds) {
    for (const std::string& seed : seeds) {
      Json tree = tree_of(seed);
      std::vector<Place> places;
      if (!tree.is_discarded()) collect_places(tree, "", places);
      for (const auto& [key, value] : places) seen_[key].push_back(members_.emplace_back(key, *value).second);
    }
  }

  std::string operator()(const std::string& text, Random& random) const {
    Json tree = tree_of(text);
    if (tree.is_discarded() || one_in(16, random)) return mutate_text(text, seeds_, random);
    std::vector<Place> places;
    collect_places(tree, "", places);
    // Most other changes are refused at once.
    Place place = one_of(places, random);
    for (int tries = 0; tries < 3 && !place.second->is_number(); ++tries) place = one_of(places, random);
    change(place.first, *place.second, random);
    return text_from(tree);
  }

  Json value_for(const std::string& key, Random& random) const {
    if (one_in(8, random)) return one_of(members_, random).second;
    return seen_.contains(key) && !one_in(3, random) ? one_of(seen_.at(key), random) : odd_value(random);
  }

 private:
  void change(const std::string& key, Json& value, Random& random) const {
    if (value.is_number_integer() && !one_in(8, random)) {
      value = odd_integer(value.get<int64_t>(), random);
    } else if (value.is_number_float() && !one_in(8, random)) {
      value = odd_real(random);
    } else if (value.is_string() && one_in(3, random)) {
      value = mutate_text(value.get<std::string>(), seeds_, random);
    } else if (value.is_structured() && !value.empty() && one_in(3, random)) {
      value.erase(std::next(value.begin(), static_cast<ptrdiff_t>(random() % value.size())));
    } else if (value.is_array() && one_in(2, random)) {
      value.push_back(value.empty() ? value_for(key + "[]", random) : Json(one_of(value, random)));
    } else if (value.is_object() && one_in(2, random)) {
      const auto& [name, member] = one_of(members_, random);
      value[name] = member;
    } else {
      value = value_for(key, random);
    }
  }

  Inputs seeds_;
  std::vector<std::pair<std::string, Json>> members_;
  std::map<std::string, std::vector<Json>> seen_;  // By key.
};

// Gives a node an attribute that its op knows. Returns false if the spec is too damaged for that.
bool add_attribute(Json& spec, const JsonMutator& values, Random& random) {
  if (!spec.contains("nodes") || !spec["nodes"].is_array() || spec["nodes"].empty()) return false;
  Json& node = one_of(spec["nodes"], random);
  if (!node.contains("op") || !node["op"].is_string() || !node["attrs"].is_object()) return false;
  const frontend::OpDefinition* op = frontend::find_op(node["op"].get<std::string>());
  if (op == nullptr) return false;
  const auto& names = one_in(3, random) ? op->shape_operands : op->attributes;
  if (names.empty()) return false;
  const std::string name(one_of(names, random));
  node["attrs"][name] = values.value_for(name, random);
  return true;
}

}  // namespace

Mutator json_mutator(const Inputs& seeds) { return JsonMutator(seeds); }

Mutator spec_mutator(const Inputs& seeds) {
  return [any = JsonMutator(seeds)](const std::string& text, Random& random) {
    if (one_in(2, random)) return any(text, random);
    Json spec = tree_of(text);
    return add_attribute(spec, any, random) ? text_from(spec) : any(text, random);
  };
}

}  // namespace shardplan::fuzz
