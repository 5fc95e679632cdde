#include "json_objects.h"

#include <array>

namespace shardplan::python {
namespace {

nb::object exact_text(const std::string& text) {
  PyObject* made = PyUnicode_FromStringAndSize(text.data(), std::ssize(text));
  if (made != nullptr) return nb::steal(made);
  PyErr_Clear();
  fail("JSON cannot hold '{}', which is not UTF-8", text);
}

class ObjectMaker {
 public:
  nb::object from(const Json& json) {
    if (json.is_object()) return dict_from(json.get_ref<const Json::object_t&>());
    if (json.is_array()) return list_from(json.get_ref<const Json::array_t&>());
    if (json.is_string()) return exact_text(json.get_ref<const std::string&>());
    if (json.is_number_integer()) return nb::int_(json.get<int64_t>());
    if (json.is_number()) return nb::float_(json.get<double>());
    return json.is_null() ? nb::none() : nb::object(nb::bool_(json.get<bool>()));
  }

 private:
  nb::object dict_from(const Json::object_t& members) {
    nb::dict made;
    for (const auto& [key, value] : members) {
      const nb::object item = from(value);
      if (PyDict_SetItem(made.ptr(), key_from(key).ptr(), item.ptr()) != 0) throw nb::python_error();
    }
    return made;
  }

  nb::object list_from(const Json::array_t& items) {
    nb::object made = nb::steal(PyList_New(std::ssize(items)));
    if (!made) throw nb::python_error();
    for (Py_ssize_t i = 0; i < std::ssize(items); ++i)
      PyList_SET_ITEM(made.ptr(), i, from(items[i]).release().ptr());
    return made;
  }

  // The same few keys describe every tensor. The result lasts until the next call.
  nb::handle key_from(const std::string& key) {
    auto& [text, made] = recent_keys_[std::hash<std::string>()(key) % recent_keys_.size()];
    if (!made || text != key) {
      made = exact_text(key);
      text = key;
    }
    return made;
  }

  std::array<std::pair<std::string_view, nb::object>, 64> recent_keys_;
};

}  // namespace

nb::object object_from(const Json& json) { return ObjectMaker().from(json); }

}  // namespace shardplan::python
