#include "shardplan/graph/primitive.h"

#include <algorithm>
#include <array>

#include "common/fail.h"
#include "graph/primitives/all.h"

namespace shardplan {
namespace {

template <class Action>
void blame_op(const Call& call, const Action& action) {
  try {
    action();
  } catch (const Failure& failure) {
    throw Failure(call.graph.ops()[call.node.op].label() + ": " + failure.what());
  }
}

}  // namespace

std::span<const Primitive* const> all_primitives() {
  using namespace primitives;
  static constexpr auto kAll = [](const auto&... each) { return std::array{&each...}; }(SHARDPLAN_PRIMITIVES);
  return kAll;
}

const Primitive& find_primitive(std::string_view name) {
  const auto found = std::ranges::find(all_primitives(), name, &Primitive::name);
  if (found == all_primitives().end()) fail("unknown primitive '{}'", name);
  return **found;
}

Work work_of(const NodeView& view, const Sharding& sharding) {
  Work work;
  for (size_t i = 0; i < sharding.inputs.size(); ++i) {
    work.bytes += sharding.inputs[i].tile_size() * view.input(i).element.bytes();
  }
  for (size_t i = 0; i < sharding.outputs.size(); ++i) {
    work.bytes += sharding.outputs[i].tile_size() * view.output(i).element.bytes();
  }
  if (view.node.primitive->price != nullptr) view.node.primitive->price(view, sharding, work);
  return work;
}

Array allocate(const ElementType& element, Shape shape) {
  if (!element.list) return {element.dtype, std::move(shape)};
  shape.push_back(element.bytes());
  return {DType::kUInt8, std::move(shape)};
}

void run_kernel(const Call& call) {
  blame_op(call, [&] { call.node.primitive->kernel(call); });
}

std::vector<Letter> write_letters(const Call& call) {
  std::vector<Letter> letters;
  for (const int64_t peer : group_of(call.position, call.sharding.peers)) {
    if (peer != call.position) letters.push_back({peer});
  }
  blame_op(call, [&] { call.node.primitive->write(call, letters); });
  return letters;
}

}  // namespace shardplan
