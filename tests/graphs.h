// Small graphs for tests, and ways to plan and run them.
#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>
#include <numeric>

#include "random_layout.h"
#include "shardplan/executor/executor.h"
#include "shardplan/frontend/frontend.h"
#include "shardplan/planner/planner.h"
#include "support.h"

namespace shardplan {

using Numbers = std::vector<double>;

inline Value array(Shape shape, const Numbers& values, DType dtype = DType::kFloat32) {
  return std::make_shared<Array>(Array::of(dtype, std::move(shape), values));
}

inline Value integers(Shape shape, const std::vector<int64_t>& values, DType dtype = DType::kInt64) {
  return std::make_shared<Array>(Array::of_integers(dtype, std::move(shape), values));
}

// 0, 1, 2... in row-major order.
inline Value iota(const Shape& shape) {
  Numbers values(element_count(shape));
  std::iota(values.begin(), values.end(), 0);
  return array(shape, values);
}

inline std::string attrs(std::string_view list) { return fmt::format(R"("attrs": {{{}}})", list); }

// One node as JSON. Names are separated by spaces; `rest` is more keys, such as "attrs".
inline std::string node(std::string_view op, std::string_view inputs, std::string_view outputs,
                        std::string_view rest = "") {
  const auto list = [](std::string_view names) {
    std::string json;
    for (const char c : names) json += c == ' ' ? std::string("\",\"") : std::string(1, c);
    return names.empty() ? json : '"' + json + '"';
  };
  return fmt::format(R"({{"op": "{}", "inputs": [{}], "outputs": [{}]{}{}}})", op, list(inputs),
                     list(outputs), rest.empty() ? "" : ", ", rest);
}

// A spec. Inputs are written "a:2,3 b:int64:4", and the outputs are those of the last node unless `rest`
// says.
inline std::string spec(std::string_view inputs, const std::vector<std::string>& nodes,
                        std::string_view rest = "") {
  std::vector<std::string> declared;
  for (std::string_view left = inputs; !left.empty();) {
    const std::string_view input = left.substr(0, left.find(' '));
    left.remove_prefix(std::min(left.size(), input.size() + 1));
    const size_t first = input.find(':'), last = input.rfind(':');
    declared.push_back(fmt::format(R"("{}": {{"dtype": "{}", "shape": [{}]}})", input.substr(0, first),
                                   first == last ? "float32" : input.substr(first + 1, last - first - 1),
                                   input.substr(last + 1)));
  }
  std::string tail(rest);
  if (tail.find("\"outputs\"") == std::string::npos) {
    const std::string& last = nodes.back();
    const size_t start = last.find("\"outputs\"");
    tail += (tail.empty() ? "" : ", ") + last.substr(start, last.find(']', start) + 1 - start);
  }
  return fmt::format(R"({{"inputs": {{{}}}, "nodes": [{}], {}}})", fmt::join(declared, ", "),
                     fmt::join(nodes, ", "), tail);
}

inline PlanOptions on(std::string_view mesh, std::vector<Pin> pins = {}) {
  return {.mesh = Mesh::parse(mesh), .pins = std::move(pins)};
}

inline PlanOptions at_random(PlanOptions options, uint64_t seed) {
  options.search = Search::kRandom;
  options.seed = seed;
  return options;
}

inline Plan plan_spec(const std::string& json, const PlanOptions& options) {
  return plan(parse_spec(json), options);
}

inline const TensorLayout& home(const Plan& plan, std::string_view tensor) {
  return plan.program.buffers[plan.program.homes[plan.graph.find(tensor).value()]].layout;
}

// Runs a plan, and requires that it matches the unsharded graph and its own forecast.
inline RunResult run_checked(const Plan& plan, const NamedValues& given = {}) {
  const Values sources = gather_sources(plan.imported, given).values;
  RunResult result = execute(plan, sources);
  verify(plan, sources, result);
  const Forecast forecast = plan.forecast();
  EXPECT_EQ(result.peak_bytes, forecast.peak_bytes);
  if (forecast.expected_bytes == forecast.received_bytes) {
    EXPECT_EQ(result.received_bytes, forecast.received_bytes);
  } else {
    EXPECT_LE(result.received_bytes, forecast.received_bytes);
  }
  return result;
}

// Integers must be equal, and floats within `absolute + relative * |expected|`.
inline testing::AssertionResult close(const Array& got, const Array& expected, double relative,
                                      double absolute) {
  if (type_of(got) != type_of(expected))
    return testing::AssertionFailure() << type_of(got) << " is not " << type_of(expected);
  if (!is_float(got.dtype())) {
    if (got.to_integers() == expected.to_integers()) return testing::AssertionSuccess();
    return testing::AssertionFailure() << testing::PrintToString(got.to_integers()) << " is not "
                                       << testing::PrintToString(expected.to_integers());
  }
  const Numbers a = got.to_doubles(), b = expected.to_doubles();
  for (size_t i = 0; i < a.size(); ++i) {
    if (a[i] == b[i] || (std::isnan(a[i]) && std::isnan(b[i]))) continue;
    if (!std::isfinite(b[i]) || !(std::abs(a[i] - b[i]) <= absolute + relative * std::abs(b[i]))) {
      return testing::AssertionFailure() << "element " << i << " is " << a[i] << ", not " << b[i];
    }
  }
  return testing::AssertionSuccess();
}

// Requires these outputs, exactly, from the default plan and from many random ones.
inline void expect_outputs(const std::string& json, const PlanOptions& options, const NamedValues& given,
                           const std::vector<Value>& expected) {
  for (uint64_t seed = 0; seed <= 25; ++seed) {
    const RunResult result =
        run_checked(plan_spec(json, seed == 0 ? options : at_random(options, seed)), given);
    ASSERT_EQ(result.outputs.size(), expected.size());
    for (size_t i = 0; i < expected.size(); ++i) {
      ASSERT_TRUE(close(*result.outputs[i], *expected[i], 0, 0)) << "output " << i << ", seed " << seed;
    }
  }
}

}  // namespace shardplan
