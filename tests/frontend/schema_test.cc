#include <nlohmann/json.hpp>

#include <fstream>

#include "shardplan/frontend/frontend.h"
#include "support.h"

namespace shardplan {
namespace {

TEST(SpecSchema, ListsEveryOp) {
  const auto schema = nlohmann::json::parse(std::ifstream(SHARDPLAN_SOURCE "/docs/spec.schema.json"));
  EXPECT_THAT(schema["$defs"]["op"]["enum"].get<std::vector<std::string>>(),
              testing::UnorderedElementsAreArray(op_names()));
}

}  // namespace
}  // namespace shardplan
