#include "bindings.h"
#include "long_call.h"
#include "shardplan/error.h"

namespace shardplan::python {
namespace {

template <class Thrown>
void translate(nb::module_& module, const char* name, PyObject* base, const char* doc) {
  PyObject* type = PyErr_NewExceptionWithDoc(("shardplan." + std::string(name)).c_str(), doc, base, nullptr);
  module.attr(name) = nb::handle(type);
  nb::register_exception_translator(
      [](const std::exception_ptr& thrown, void* raised) {
        try {
          std::rethrow_exception(thrown);
        } catch (const Thrown& error) {
          PyErr_SetObject(static_cast<PyObject*>(raised), str_of(error.what()).ptr());
        }
      },
      type);
}

}  // namespace

nb::str str_of(std::string_view text) {
  return nb::steal<nb::str>(PyUnicode_DecodeUTF8(text.data(), text.size(), "backslashreplace"));
}

nb::str framed(std::string_view page) {
  return nb::
      str(R"(<iframe sandbox="allow-scripts" style="width:100%;height:40em;border:0" srcdoc="{}"></iframe>)")
          .format(nb::module_::import_("html").attr("escape")(str_of(page)));
}

nb::tuple tuple_of(std::span<const int64_t> numbers) {
  auto tuple = nb::steal<nb::tuple>(PyTuple_New(std::ssize(numbers)));
  for (Py_ssize_t i = 0; i < std::ssize(numbers); ++i)
    PyTuple_SetItem(tuple.ptr(), i, PyLong_FromLongLong(numbers[i]));
  return tuple;
}

}  // namespace shardplan::python

NB_MODULE(_core, module) {
  using namespace shardplan::python;
  // Other libraries' caches and daemon threads hold objects at exit, which is no fault.
  nb::set_leak_warnings(false);
  module.attr("__version__") = SHARDPLAN_VERSION;
  // The later one is tried first.
  translate<shardplan::Error>(module, "Error", PyExc_ValueError, "Bad input. The message names the cause.");
  translate<shardplan::Failure>(module, "Failure", PyExc_RuntimeError,
                                "Valid input that could not be carried through, as when no plan fits.");
  prepare_long_calls();
  bind_layouts(module);
  bind_plans(module);
}
