#include "shardplan/layout/shape.h"

#include "support.h"

namespace shardplan {
namespace {

TEST(Broadcast, FollowsTheRuleOnEveryTripleOfSmallShapes) {
  std::vector<Shape> shapes = {{}};
  for (int64_t a = 0; a < 4; ++a) {
    shapes.push_back({a});
    for (int64_t b = 0; b < 4; ++b) shapes.push_back({a, b});
  }
  for (const Shape& a : shapes) {
    for (const Shape& b : shapes) {
      for (const Shape& c : shapes) {
        std::optional<Shape> expected = Shape(std::max({a.size(), b.size(), c.size()}), 1);
        for (size_t back = 0; expected && back < expected->size(); ++back) {
          std::set<int64_t> sizes;
          for (const Shape* shape : {&a, &b, &c}) {
            if (back < shape->size() && shape->rbegin()[back] != 1) sizes.insert(shape->rbegin()[back]);
          }
          if (sizes.size() == 1) expected->rbegin()[back] = *sizes.begin();
          if (sizes.size() > 1) expected.reset();
        }
        ASSERT_EQ(try_broadcast({a, b, c}), expected);
      }
    }
  }
}

TEST(Broadcast, ZeroMatchesOnlyZeroAndOne) {
  EXPECT_FALSE(can_broadcast({{0}, {3}}));
  EXPECT_EQ(broadcast({{0}, {1}}), Shape{0});
  EXPECT_FALSE(can_broadcast({{int64_t{1} << 32}, {int64_t{1} << 33}}));
}

TEST(Broadcast, ErrorsNameTheShapes) {
  EXPECT_EQ(error_of([] {
              broadcast({{2, 3}, {1}, {4}});
            }),
            "shapes [2,3] and [1] and [4] do not broadcast together");
}

TEST(Broadcast, ToAGivenShapeIsOneWay) {
  EXPECT_EQ(broadcast_strides({3, 1}, {2, 3, 4}), (Shape{0, 1, 0}));
  EXPECT_FALSE(can_broadcast_to({3, 4}, {3, 1}));
  EXPECT_THROW(broadcast_strides({2, 3}, {3}), Error);
}

}  // namespace
}  // namespace shardplan
