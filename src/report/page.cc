#include "report/page.h"

#include <fmt/format.h>

#include "report/web_files.h"
#include "shardplan/layout/notation.h"
#include "shardplan/report/html.h"

namespace shardplan {

std::string page_of(const SortedJson& data, std::initializer_list<std::string_view> scripts) {
  // Only a '<' can end a script or start a comment in one, and JSON has it only within strings.
  std::string safe;
  for (const char c : json_line(data)) {
    if (c == '<') {
      safe += "\\u003c";
    } else {
      safe += c;
    }
  }
  std::string script(web_file("common.js"));
  for (const std::string_view name : scripts) script += web_file(name);
  return fmt::format(fmt::runtime(web_file("page.html")), fmt::arg("style", web_file("page.css")),
                     fmt::arg("data", safe), fmt::arg("script", script));
}

SortedJson json_of(const TensorLayout& layout) {
  return {{"text", to_string(layout)}, {"shape", to_string(layout.shape())}, {"svg", layout_svg(layout)}};
}

}  // namespace shardplan
