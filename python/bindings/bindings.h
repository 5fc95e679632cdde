// The parts of the module shardplan._core, whose signatures are in shardplan/_core.pyi.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <span>

namespace shardplan::python {

namespace nb = nanobind;
using namespace nb::literals;

void bind_layouts(nb::module_& module);
void bind_plans(nb::module_& module);

// Names from a user's file need not be UTF-8.
nb::str str_of(std::string_view text);
// For a notebook: a frame keeps a page's styles and scripts to itself.
nb::str framed(std::string_view page);
nb::tuple tuple_of(std::span<const int64_t> numbers);
inline std::string_view view_of(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

}  // namespace shardplan::python
