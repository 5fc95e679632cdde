// Replays recorded calls of MindSpore's layout classes.
#include <fstream>
#include <map>
#include <nlohmann/json.hpp>

#include "shardplan/layout/tensor_layout.h"
#include "support.h"

namespace shardplan {
namespace {

using Json = nlohmann::json;

Shape list(const Json& json) { return json.get<Shape>(); }
Arrangement array(const Json& json) { return Arrangement(list(json)); }
TensorMap map(const Json& json) { return TensorMap(list(json)); }
TensorLayout layout(const Json& json) {
  return {array(json["device_matrix"]), map(json["tensor_map"]), array(json["shape"])};
}

std::vector<Arrangement> arrays(const Json& json) {
  std::vector<Arrangement> all;
  for (const Json& entry : json) all.push_back(array(entry));
  return all;
}

Json out(const Arrangement& value) { return value.entries(); }
Json out(const TensorMap& value) { return value.entries(); }
Json out(const TensorLayout& value) {
  return {{"device_matrix", out(value.device_matrix())},
          {"tensor_map", out(value.tensor_map().value())},
          {"shape", value.shape()}};
}
Json out(const std::pair<TensorLayout, TensorLayout>& both) { return {out(both.first), out(both.second)}; }
Json out(const std::vector<Arrangement>& values) {
  Json all = Json::array();
  for (const Arrangement& value : values) all.push_back(out(value));
  return all;
}

#define OP(name, expression)                                \
  {                                                         \
    name, [](const Json& in) -> Json { return expression; } \
  }

const std::map<std::string, Json (*)(const Json&)> kOps = {
    OP("arrangement_size", array(in["array"]).product()),
    OP("front_elements_by_value", out(array(in["array"]).front(in["value"]))),
    OP("expand_list_remove_left", out(array(in["array"]).expand_to_fronts(arrays(in["expand_list"])))),
    OP("expand_list_reserve_left", out(array(in["array"]).expand_with_remainders(arrays(in["expand_list"])))),
    OP("expand_shape_list", out(array(in["array"]).runs_of(array(in["expand_shape"])))),
    OP("expand_shape_list_pair",
       Json({{"groups", out(array(in["array"]).runs_of(array(in["expand_shape"])))},
             {"counts", array(in["array"]).run_lengths(array(in["expand_shape"]))}})),
    OP("reverse_accumulate_sum", array(in["array"]).suffix_sums()),
    OP("unified_shape", out(unify(array(in["a"]), array(in["b"])))),
    OP("squeeze_idx", array(in["array"]).positions_of_ones()),
    OP("squeeze_arrangement", out(array(in["array"]).squeezed())),
    OP("shape_to_accumulate_product", array(in["shape"]).prefix_products()),
    OP("shape_to_accumulate_product_reverse", array(in["shape"]).suffix_products()),
    OP("accumulate_product_to_shape", out(Arrangement::from_prefix_products(list(in["products"])))),
    OP("accumulate_product_reverse_to_shape", out(Arrangement::from_suffix_products(list(in["products"])))),
    OP("unify_accumulate_product", merge_prefix_products(list(in["a"]), list(in["b"]))),
    OP("unify_shape", out(unify(array(in["a"]), array(in["b"])))),
    OP("expand_accumulate_product", merge_suffix_products(list(in["products"]), list(in["expand"]))),
    OP("expand_shape", out(array(in["shape"]).cut_by(array(in["expand"])))),
    OP("map_max_item", map(in["map"]).highest_axis()),
    OP("map_index_by_value", static_cast<int64_t>(map(in["map"]).dimension_of(in["value"]).value_or(-1))),
    OP("map_expand_by_none", out(map(in["map"]).expand_dimensions(array(in["counts"])))),
    OP("map_expand_by_decrease_number", out(map(in["map"]).expand_axes(array(in["counts"])))),
    OP("map_remap_vector", out(map(in["map"]).by_dimension(arrays(in["per_axis"])))),
    OP("map_check_none_by_idx_list", map(in["map"]).leaves_whole(list(in["indices"]))),
    OP("map_squeeze_by_idx_list", out(map(in["map"]).without(list(in["indices"])))),
    OP("layout_init", out(layout(in["layout"]))),
    OP("layout_slice_shape", layout(in["layout"]).tile_shape()),
    OP("layout_update_tensor_map", out(layout(in["layout"]).with_map_entry(in["index"], in["value"]))),
    OP("layout_expand_device_arrangement",
       out(layout(in["layout"]).with_finer_device_matrix(array(in["device_matrix"])))),
    OP("layout_expand_tensor_shape", out(layout(in["layout"]).with_finer_shape(array(in["shape"])))),
    OP("layout_squeeze_shape", out(layout(in["layout"]).squeezed())),
    OP("redistribution_layout_unify", out(unify(layout(in["from"]), layout(in["to"])))),
    OP("reshape_layout_unify", out(unify_reshape(layout(in["from"]), layout(in["to"])))),
};

void replay(const std::string& op, const Json& in, const Json& expected) {
  Json result = "error";
  const std::string message = error_of([&] { result = kOps.at(op)(in); });
  EXPECT_EQ(result.dump(), expected.value("out", Json("error")).dump()) << op << " " << in << " " << message;
}

Json recordings() { return Json::parse(std::ifstream(data_folder() / "conformance/mindspore_layout.json")); }

TEST(Conformance, EveryRecordedCaseAgrees) {
  SKIP_WITHOUT_DATA();
  const Json all = recordings();
  int count = 0;
  for (const auto& [op, recorded] : all["ops"].items()) {
    for (const Json& call : recorded["cases"]) {
      replay(op, call["in"], call);
      ++count;
    }
  }
  EXPECT_EQ(count, 1079);
}

TEST(Conformance, EveryQuirkGivesTheCorrectResult) {
  SKIP_WITHOUT_DATA();
  const Json quirks = recordings()["quirks"];
  ASSERT_FALSE(quirks.empty());
  for (const Json& quirk : quirks) replay(quirk["op"], quirk["in"], quirk["correct"]);
}

}  // namespace
}  // namespace shardplan
