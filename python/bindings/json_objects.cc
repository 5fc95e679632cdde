#include "json_objects.h"

namespace shardplan::python {
namespace {

nb::object exact_text(const std::string& text) {
  PyObject* made = PyUnicode_FromStringAndSize(text.data(), std::ssize(text));
  if (made != nullptr) return nb::steal(made);
  PyErr_Clear();
  fail("JSON cannot hold '{}', which is not UTF-8", text);
}

}  // namespace

nb::object object_from(const Json& json) {
  if (json.is_object()) {
    nb::dict members;
    for (const auto& [key, value] : json.get_ref<const Json::object_t&>())
      members[exact_text(key)] = object_from(value);
    return members;
  }
  if (json.is_array()) {
    nb::list items;
    for (const Json& item : json.get_ref<const Json::array_t&>()) items.append(object_from(item));
    return items;
  }
  if (json.is_string()) return exact_text(json.get_ref<const std::string&>());
  if (json.is_number_integer()) return nb::int_(json.get<int64_t>());
  if (json.is_number()) return nb::float_(json.get<double>());
  return json.is_null() ? nb::none() : nb::object(nb::bool_(json.get<bool>()));
}

}  // namespace shardplan::python
