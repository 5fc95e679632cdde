#include "report/page.h"
#include "report/reasons.h"
#include "shardplan/layout/notation.h"
#include "shardplan/report/html.h"

namespace shardplan {

std::string redistribution_html(const TensorLayout& from, const TensorLayout& to,
                                const Redistribution& redistribution, DType dtype) {
  const auto bytes = [&](int64_t elements) { return checked_multiply(elements, size_of(dtype)); };
  SortedJson steps = SortedJson::array();
  for (const Step& step : redistribution.steps) {
    const bool keeps_devices = step.from.mesh().same_devices(step.to.mesh());
    steps.push_back(
        {{"kind", name_of(step.kind)},
         {"axes", keeps_devices && !step.axes.empty() ? to_string(step.axes, step.from.mesh()) : ""},
         {"effect", effect_of(step)},
         {"received_bytes", bytes(step.received)},
         {"seconds", step.seconds},
         {"layout", json_of(step.to)}});
  }
  return page_of({{"dtype", name_of(dtype)},
                  {"from", json_of(from)},
                  {"to", to_string(to)},
                  {"steps", std::move(steps)},
                  {"collectives", redistribution.collectives},
                  {"received_bytes", bytes(redistribution.received)},
                  {"peak_bytes", bytes(redistribution.peak)},
                  {"seconds", redistribution.seconds}},
                 {"redistribution.js"});
}

}  // namespace shardplan
