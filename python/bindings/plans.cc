// Planning and running. shardplan/_plan.py puts keywords and NumPy arrays in front of these.
#include <algorithm>
#include <map>

#include "bindings.h"
#include "cli/arguments.h"
#include "cli/output_files.h"
#include "cli/planning.h"
#include "cli/running.h"
#include "common/interruption.h"
#include "common/read_file.h"
#include "executor/sources.h"
#include "export/exporters.h"
#include "json_objects.h"
#include "long_call.h"
#include "report/named_layouts.h"
#include "shardplan/checkpoint/reshard.h"
#include "shardplan/export/export.h"
#include "shardplan/kernels/npy.h"
#include "shardplan/report/html.h"
#include "shardplan/report/trace.h"

namespace shardplan::python {
namespace {

// With the flags that name the files it came from, which must not be written over.
struct MadePlan : Plan {
  cli::PlanArguments arguments;
};

// Lends an output's memory to NumPy.
struct Output {
  Value value;
};

int lend_output(PyObject* self, Py_buffer* view, int flags) {
  const Array& array = *nb::inst_ptr<Output>(self)->value;
  return PyBuffer_FillInfo(view, self, const_cast<std::byte*>(array.bytes()), array.byte_size(), 0, flags);
}

// Borrows a contiguous array in this machine's byte order. The caller keeps it alive.
Value borrow(DType dtype, nb::handle array) {
  Py_buffer view;
  if (PyObject_GetBuffer(array.ptr(), &view, PyBUF_C_CONTIGUOUS) != 0) throw nb::python_error();
  Shape shape(view.shape, view.shape + view.ndim);
  const std::span bytes(static_cast<const std::byte*>(view.buf), view.len);
  PyBuffer_Release(&view);
  // NumPy takes any byte but 0 as true.
  if (dtype == DType::kBool &&
      std::ranges::any_of(bytes, [](std::byte byte) { return byte > std::byte{1}; })) {
    auto copy = std::make_shared<Array>(dtype, std::move(shape));
    std::ranges::copy(bytes, copy->bytes());
    make_native({.dtype = dtype}, {copy->bytes(), bytes.size()});
    return copy;
  }
  return Value(new const Array(Array::over(dtype, std::move(shape), bytes.data())));
}

// From (name, dtype, array) triples.
NamedSupplies supplies_in(const nb::list& inputs) {
  NamedSupplies supplies;
  for (const nb::handle input : inputs) {
    const auto name = nb::cast<std::string>(input[0]);
    const DType dtype =
        within("input '" + name + "'", [&] { return parse_dtype(nb::cast<std::string_view>(input[1])); });
    supplies[name] = Supply::of(borrow(dtype, input[2]));
  }
  return supplies;
}

cli::PlanArguments arguments_of(const nb::bytes& file, const nb::dict& flags) {
  cli::PlanArguments arguments = {.file = std::string(view_of(file))};
  // Asking the dict for each flag that it lacks would raise and clear an exception.
  std::map<std::string_view, nb::handle> given;
  for (const auto& [flag, value] : flags) given[nb::cast<std::string_view>(flag)] = value;
  bool trains = false;
  const auto read = [&]<class Field>(const char* flag, Field& field) {
    const auto found = given.find(flag);
    if (found == given.end()) return;
    if (!nb::try_cast(found->second, field)) fail("{} cannot be {}", flag, nb::repr(found->second).c_str());
    arguments.planning_flags.emplace_back(flag);
    if (trains) arguments.training_flags.emplace_back(flag);
  };
  read("--devices", arguments.devices);
  read("--mesh", arguments.mesh);
  read("--cluster", arguments.cluster);
  read("--memory", arguments.memory);
  read("--dim", arguments.dims);
  read("--pin", arguments.pins);
  read("--strategy", arguments.strategy);
  read("--search", arguments.search);
  read("--seed", arguments.seed);
  read("--time-limit", arguments.time_limit);
  read("--for", arguments.target);
  read("--explain", arguments.explain);
  read("--train", arguments.train);
  trains = true;
  read("--loss", arguments.loss);
  read("--optimizer", arguments.optimizer);
  read("--learning-rate", arguments.learning_rate);
  read("--accumulate", arguments.accumulate);
  read("--freeze", arguments.freeze);
  read("--recompute", arguments.recompute);
  read("--recipe", arguments.recipe);
  read("--overlap", arguments.overlap);
  read("--eager", arguments.eager);
  return arguments;
}

// Given its content, the file is not read.
MadePlan make_plan(const nb::bytes& file, const std::optional<nb::bytes>& content, const nb::dict& flags,
                   const nb::list& inputs) {
  // Not in braces: if an initializer throws there, GCC 12 destroys the base twice.
  MadePlan made;
  made.arguments = arguments_of(file, flags);
  NamedSupplies supplies = supplies_in(inputs);
  // An input that fixes a shape stays in the plan, so reading one must copy it.
  for (auto& [name, supply] : supplies) supply = supply.cast_to(supply.dtype);
  const std::string_view given = content ? view_of(*content) : "";
  long_call([&](const std::atomic<bool>& stop) {
    const std::string read = content ? "" : read_file(made.arguments.file);
    static_cast<Plan&>(made) =
        cli::make_or_parse_plan(made.arguments, content ? given : read, supplies, stop);
    check_interruption();  // A search that was stopped gives a worse plan.
    require_suitable(made.imported, supplies);
  });
  made.arguments.file = content ? "" : std::filesystem::absolute(made.arguments.file).string();
  return made;
}

MadePlan load(const nb::bytes& file, const std::optional<nb::bytes>& content) {
  MadePlan made;
  const std::string name(view_of(file));
  const std::string_view given = content ? view_of(*content) : "";
  long_call([&](const std::atomic<bool>&) {
    const std::string read = content ? "" : read_file(name);
    static_cast<Plan&>(made) = within(name, [&] { return parse_plan(content ? given : read); });
  });
  return made;
}

// nanobind's own refusal would show a signature that the user has never seen.
template <class Integer>
std::optional<Integer> integer_of(const char* keyword, nb::handle value, Integer least) {
  if (value.is_none()) return std::nullopt;
  Integer integer = 0;
  if (!nb::try_cast(value, integer) || integer < least) {
    fail("{} must be an integer of at least {} that fits in 64 bits, not {}", keyword, least,
         nb::repr(value).c_str());
  }
  return integer;
}

nb::tuple run(const MadePlan& plan, const nb::list& inputs, nb::handle given_seed, nb::handle given_steps,
              bool verifies) {
  const uint64_t seed = integer_of<uint64_t>("seed", given_seed, 0).value_or(0);
  const std::optional<int64_t> steps = integer_of<int64_t>("steps", given_steps, 1);
  if (steps && !plan.graph.is_training_step()) fail("steps needs a plan made with train=True");
  const NamedSupplies supplies = supplies_in(inputs);
  std::pair<RunResult, RunRecord> ran;
  long_call([&](const std::atomic<bool>&) {
    ran = cli::run_plan(plan, supplies, seed, one_process(), {steps.value_or(1), verifies});
  });
  const auto& [result, record] = ran;
  nb::list outputs, seeded;
  for (size_t i = 0; i < result.outputs.size(); ++i) {
    const Value& value = result.outputs[i];
    outputs.append(nb::make_tuple(str_of(cli::output_name(plan.imported, i)), tuple_of(value->shape()),
                                  name_of(value->dtype()), Output{value}));
  }
  for (const std::string& name : record.seeded) seeded.append(str_of(name));
  return nb::make_tuple(outputs, record.losses, seeded, str_of(record.magnified), record.seconds,
                        record.peak_bytes, record.received_bytes);
}

std::string written(const std::function<std::string()>& write) {
  std::string text;
  long_call([&](const std::atomic<bool>&) { text = write(); });
  return text;
}

nb::bytes bytes_of(const std::string& text) { return nb::bytes(text.data(), text.size()); }

nb::tuple export_to(const MadePlan& plan, std::string_view target, const nb::bytes& path) {
  const std::string_view file = view_of(path);
  Export made;
  long_call([&](const std::atomic<bool>&) { made = export_plan(plan, parse_target(target), file); });
  nb::list not_carried;
  for (const std::string& phrase : made.not_carried) not_carried.append(str_of(phrase));
  return nb::make_tuple(bytes_of(made.bytes), not_carried);
}

nb::object export_as_dict(const MadePlan& plan, std::string_view target) {
  Json made;
  long_call([&](const std::atomic<bool>&) { made = export_json(plan, parse_target(target)); });
  return object_from(made);
}

void write_file(const MadePlan& plan, const nb::bytes& path, const std::function<std::string()>& content) {
  cli::PlanArguments arguments = plan.arguments;
  arguments.plan_file = view_of(path);
  long_call([&](const std::atomic<bool>&) {
    cli::require_separate_files(arguments, plan.imported);
    const std::string bytes = content();
    cli::OutputFiles files;
    files.add(*arguments.plan_file, {bytes});
    files.commit();
  });
}

// A side of a reshard is None, a plan, the path of a file as bytes, or JSON as text.
CheckpointLayouts layouts_of(nb::handle side) {
  if (side.is_none()) return nullptr;
  if (nb::isinstance<MadePlan>(side)) return checkpoint_layouts(nb::cast<const MadePlan&>(side));
  if (nb::isinstance<nb::bytes>(side)) return read_checkpoint_layouts(view_of(nb::borrow<nb::bytes>(side)));
  return parse_checkpoint_layouts(nb::cast<std::string_view>(side));
}

nb::tuple reshard_files(const nb::bytes& source, const nb::bytes& target, nb::handle from, nb::handle to,
                        std::optional<int64_t> rank, const std::string& prefix, const nb::dict& aliases,
                        nb::handle progress) {
  ReshardOptions options = {.from = layouts_of(from), .to = layouts_of(to), .rank = rank, .prefix = prefix};
  for (const auto& [saved, name] : aliases)
    options.aliases.push_back({nb::cast<std::string>(saved), nb::cast<std::string>(name)});
  if (!progress.is_none()) {
    options.progress = [progress](int64_t done, int64_t total) {
      const nb::gil_scoped_acquire held;
      progress(done, total);
    };
  }
  const std::filesystem::path input = view_of(source), output = view_of(target);
  Resharded made;
  long_call([&](const std::atomic<bool>& stop) {
    options.stop = &stop;
    made = reshard(input, output, options);
  });
  nb::list files;
  for (const std::filesystem::path& file : made.files) files.append(bytes_of(file.string()));
  return nb::make_tuple(files, made.tensors, made.bytes, made.unnamed, made.warnings);
}

}  // namespace

void bind_plans(nb::module_& module) {
  const PyType_Slot slots[] = {{Py_bf_getbuffer, reinterpret_cast<void*>(lend_output)}, {}};
  const nb::class_<Output> output(module, "Output", nb::type_slots(slots));
  nb::class_<MadePlan>(module, "Plan")
      .def_prop_ro("mesh", [](const MadePlan& plan) { return plan.program.mesh; })
      .def("layouts",
           [](const MadePlan& plan) {
             nb::dict layouts;
             for (auto& [name, layout] : named_layouts(plan)) layouts[str_of(name)] = std::move(layout);
             return layouts;
           })
      .def("text",
           [](const MadePlan& plan, std::string_view notation, bool unfolded) {
             return str_of(written([&] { return plan_text(plan, cli::parse_notation(notation), unfolded); }));
           })
      .def("json", [](const MadePlan& plan) { return str_of(written([&] { return plan_json(plan); })); })
      .def("serialize",
           [](const MadePlan& plan) { return bytes_of(written([&] { return serialize_plan(plan); })); })
      .def("frame", [](const MadePlan& plan) { return framed(written([&] { return plan_html(plan); })); })
      .def("export", export_to)
      .def("export_as_dict", export_as_dict)
      .def("save",
           [](const MadePlan& plan, const nb::bytes& path) {
             write_file(plan, path, [&] { return serialize_plan(plan); });
           })
      .def("report", [](const MadePlan& plan,
                        const nb::bytes& path) { write_file(plan, path, [&] { return plan_html(plan); }); })
      .def("trace",
           [](const MadePlan& plan, const nb::bytes& path) {
             write_file(plan, path, [&] { return predicted_trace(plan); });
           })
      .def("write",
           [](const MadePlan& plan, const nb::bytes& path, const nb::bytes& content) {
             write_file(plan, path, [bytes = view_of(content)] { return std::string(bytes); });
           })
      .def("run", run, "inputs"_a, "seed"_a.none(), "steps"_a.none(), "verify"_a);
  module.def("reshard", reshard_files, "source"_a, "target"_a, "from_"_a.none(), "to"_a.none(),
             "rank"_a.none(), "prefix"_a, "aliases"_a, "progress"_a.none());
  module.def("load", load, "file"_a, "content"_a.none());
  module.def("plan", make_plan, "file"_a, "content"_a.none(), "flags"_a, "inputs"_a);
}

}  // namespace shardplan::python
