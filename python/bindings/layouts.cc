// Meshes, layouts and redistribution.
#include "bindings.h"
#include "cli/arguments.h"
#include "common/fail.h"
#include "executor/check_redistribution.h"
#include "long_call.h"
#include "shardplan/redistribute/rank_step.h"
#include "shardplan/report/html.h"
#include "shardplan/report/report.h"

namespace shardplan::python {
namespace {

// With what it was asked for.
struct Route : Redistribution {
  TensorLayout from;
  TensorLayout to;
  DType dtype;
};

template <class Value>
nb::object equals(const Value& value, nb::handle other) {
  if (!nb::isinstance<Value>(other)) return nb::not_implemented();
  return nb::bool_(value == nb::cast<const Value&>(other));
}

void bind_mesh(nb::module_& module) {
  const auto text = [](const Mesh& mesh) { return to_string(mesh); };
  nb::class_<Mesh>(module, "Mesh", "Named axes of devices, major first: 'dp=2,tp=4' or 'tp=8@256-263'.")
      .def(
          "__init__", [](Mesh* mesh, std::string_view axes) { new (mesh) Mesh(Mesh::parse(axes)); }, "axes"_a)
      .def_prop_ro("axes",
                   [](const Mesh& mesh) {
                     nb::dict axes;
                     for (const auto& [name, size] : mesh.axes()) axes[name.c_str()] = size;
                     return axes;
                   })
      .def_prop_ro("size", &Mesh::size)
      .def_prop_ro("ranks", [](const Mesh& mesh) { return tuple_of(ranks_of_both(mesh, mesh)); })
      .def("__eq__", equals<Mesh>, nb::arg().none())
      .def("__hash__", [=](const Mesh& mesh) { return std::hash<std::string>()(text(mesh)); })
      .def("__str__", text)
      .def("__repr__", [=](const Mesh& mesh) { return nb::str("Mesh({!r})").format(text(mesh)); })
      .def("__reduce__",
           [=](const Mesh& mesh) { return nb::make_tuple(nb::type<Mesh>(), nb::make_tuple(text(mesh))); });
}

// The library's own errors would be lost in an implicit conversion.
std::optional<Mesh> mesh_of(nb::handle mesh) {
  if (mesh.is_none()) return std::nullopt;
  if (nb::isinstance<Mesh>(mesh)) return nb::cast<Mesh>(mesh);
  if (!nb::isinstance<nb::str>(mesh))
    throw nb::type_error("mesh must be a Mesh, or text such as 'dp=2,tp=4'");
  return Mesh::parse(nb::cast<std::string_view>(mesh));
}

// A dict is a layout in MindSpore's form.
std::string layout_text_of(nb::handle layout) {
  if (nb::isinstance<nb::str>(layout)) return nb::cast<std::string>(layout);
  if (!nb::isinstance<nb::dict>(layout))
    throw nb::type_error("a layout must be text such as '[dp,-]', or a dict in MindSpore's form");
  return nb::cast<std::string>(nb::module_::import_("shardplan._keywords").attr("json_of")(layout));
}

nb::list ranges_of(const TensorLayout& layout, int64_t rank) {
  nb::list dims;
  for (const std::vector<Range>& dim : layout.ranges_of(rank)) {
    nb::list ranges;
    for (const Range& range : dim) ranges.append(nb::make_tuple(range.begin, range.end));
    dims.append(ranges);
  }
  return dims;
}

nb::tuple arguments_of(const TensorLayout& layout) {
  return nb::make_tuple(to_string(layout), tuple_of(layout.shape()), to_string(layout.mesh()));
}

void bind_layout(nb::module_& module) {
  nb::class_<TensorLayout>(module, "Layout", "Which ranks hold which elements of a tensor, such as '[dp,-]'.")
      .def(
          "__init__",
          [](TensorLayout* layout, nb::handle text, const Shape& shape, nb::handle mesh) {
            element_count(shape);
            new (layout) TensorLayout(parse_layout(layout_text_of(text), shape, mesh_of(mesh)));
          },
          "text"_a, "shape"_a, "mesh"_a = nb::none())
      .def_prop_ro("mesh", [](const TensorLayout& layout) { return layout.mesh(); })
      .def_prop_ro("shape", [](const TensorLayout& layout) { return tuple_of(layout.shape()); })
      .def_prop_ro("tile_shape", [](const TensorLayout& layout) { return tuple_of(layout.tile_shape()); })
      .def(
          "local_shape",
          [](const TensorLayout& layout, int64_t rank) {
            const std::optional<int64_t> position = layout.mesh().position_of(rank);
            if (!position) fail("rank {} is not in {}", rank, to_string(layout.mesh()));
            return tuple_of(layout.shape_at(*position));
          },
          "rank"_a)
      .def("ranges", ranges_of, "rank"_a, "For each dimension, the (begin, end) pairs that the rank holds.")
      .def("ranks_holding", &TensorLayout::ranks_holding, "index"_a)
      .def(
          "text",
          [](const TensorLayout& layout, std::string_view notation) {
            return to_string(layout, cli::parse_notation(notation));
          },
          "notation"_a = "native")
      .def("_repr_svg_", layout_svg)
      .def("picture", [](const TensorLayout& layout) { return layout_text(layout); })
      .def("__eq__", equals<TensorLayout>, nb::arg().none())
      .def("__hash__", &TensorLayout::hash)
      .def("__str__", [](const TensorLayout& layout) { return to_string(layout); })
      .def("__repr__",
           [](const TensorLayout& layout) { return nb::str("Layout{!r}").format(arguments_of(layout)); })
      .def("__reduce__", [](const TensorLayout& layout) {
        return nb::make_tuple(nb::type<TensorLayout>(), arguments_of(layout));
      });
}

void bind_parts(nb::module_& module) {
  nb::class_<Region>(module, "Region")
      .def_ro("offset", &Region::offset)
      .def_prop_ro("shape", [](const Region& region) { return tuple_of(region.shape); })
      .def_prop_ro("strides", [](const Region& region) { return tuple_of(region.strides); });
  nb::class_<Copy>(module, "Copy").def_ro("source", &Copy::from).def_ro("target", &Copy::to);
  nb::class_<Message>(module, "Message")
      .def_ro("peer", &Message::peer)
      .def_ro("regions", &Message::regions)
      .def_ro("size", &Message::size);
  nb::class_<Round>(module, "Round")
      .def_ro("sends", &Round::sends)
      .def_ro("receives", &Round::receives)
      .def_ro("forwards", &Round::forwards)
      .def_ro("merges", &Round::merges);
  nb::class_<RankStep>(module, "Part", "What one rank does in a step.")
      .def_ro("group", &RankStep::group)
      .def_ro("fills_identity", &RankStep::fills_identity)
      .def_ro("copies", &RankStep::copies)
      .def_ro("rounds", &RankStep::rounds);
}

Route route(const TensorLayout& from, const TensorLayout& to, std::string_view dtype,
            const std::optional<std::string>& cluster, std::string_view objective,
            const std::optional<std::string>& target) {
  const std::optional<Cluster> loaded = cluster ? std::optional(Cluster::load(*cluster)) : std::nullopt;
  const DType element = parse_dtype(dtype);
  const auto options = cli::redistribute_options(objective, target, element, loaded ? &*loaded : nullptr);
  return {redistribute(from, to, options), from, to, element};
}

std::string line_of(const Step& step) {
  return fmt::format("{} to {}", name_of(step.kind), to_string(step.to));
}

void bind_redistribution(nb::module_& module) {
  nb::class_<Step>(module, "Step", "Every device turns its buffer in one layout into its buffer in the next.")
      .def_prop_ro("kind", [](const Step& step) { return name_of(step.kind); })
      .def_ro("source", &Step::from)
      .def_ro("target", &Step::to)
      .def_prop_ro("axes", [](const Step& step) { return to_string(step.axes, step.from.mesh()); })
      .def_ro("group", &Step::group)
      .def_ro("received", &Step::received)
      .def_ro("sent", &Step::sent)
      .def_ro("seconds", &Step::seconds)
      .def("part", rank_step, "rank"_a)
      .def("__repr__", [](const Step& step) { return "<Step " + line_of(step) + ">"; });
  nb::class_<Route>(module, "Redistribution", "The steps from one layout to another.")
      .def_ro("source", &Route::from)
      .def_ro("target", &Route::to)
      .def_ro("steps", &Route::steps)
      .def_ro("received", &Route::received)
      .def_ro("sent", &Route::sent)
      .def_ro("peak", &Route::peak)
      .def_ro("collectives", &Route::collectives)
      .def_ro("seconds", &Route::seconds)
      .def("_repr_html_",
           [](const Route& route) {
             return framed(redistribution_html(route.from, route.to, route, route.dtype));
           })
      .def("verify",
           [](const Route& route) {
             long_call([&](const std::atomic<bool>&) { check_redistribution(route.from, route.to, route); });
           })
      .def("__repr__", [](const Route& route) {
        std::string text = "<Redistribution from " + to_string(route.from);
        for (const Step& step : route.steps) text += ", " + line_of(step);
        return text + ">";
      });
  module.def("redistribute", route, "source"_a, "target"_a, nb::kw_only(), "dtype"_a = "float32",
             "cluster"_a = nb::none(), "objective"_a = "time", "for_"_a = nb::none(),
             "Plans the steps from one layout of a tensor to another.");
}

}  // namespace

void bind_layouts(nb::module_& module) {
  bind_mesh(module);
  bind_layout(module);
  bind_parts(module);
  bind_redistribution(module);
}

}  // namespace shardplan::python
