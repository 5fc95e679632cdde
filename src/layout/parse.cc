#include "common/json.h"
#include "layout/scanner.h"
#include "shardplan/layout/names.h"
#include "shardplan/layout/notation.h"

namespace shardplan {
namespace {

DeviceAxis scan_part_of(DeviceAxis axis, Scanner& scanner) {
  for (char op = scanner.peek(); op == '/' || op == '%'; op = scanner.peek()) {
    scanner.take(op);
    const int64_t by = scanner.positive_number();
    if (axis.count % by != 0)
      fail("'{}{}' needs an axis that {} divides, not one of {}", op, by, by, axis.count);
    axis = op == '/' ? DeviceAxis{axis.stride * by, axis.count / by} : DeviceAxis{axis.stride, by};
  }
  return axis;
}

class LayoutReader {
 public:
  LayoutReader(std::string_view text, const Mesh& mesh) : scanner_(text), mesh_(mesh) {}

  TensorLayout read(const Shape& shape) {
    std::vector<Split> dims;
    scanner_.expect('[');
    if (scanner_.peek() != ']') {
      do {
        dims.push_back(entry(dims.size() < shape.size() ? shape[dims.size()] : 0));
      } while (scanner_.take(','));
    }
    scanner_.expect(']');
    if (dims.size() != shape.size()) {
      fail("it has {} entries, but the shape {} has {} dimensions", dims.size(), to_string(shape),
           shape.size());
    }
    while (scanner_.take('+')) reduction();
    scanner_.expect_end();
    // Checked on the axes as written, since an empty dimension forgets its own.
    const TensorLayout all_axes(mesh_, {}, written_);
    return {mesh_, std::move(dims), std::move(pending_), merge_.value_or(Merge::kSum)};
  }

 private:
  DeviceAxis axis(std::string_view name) {
    return written_.emplace_back(scan_part_of(mesh_.axis(name), scanner_));
  }

  [[noreturn]] static void refuse_number() {
    fail(R"(an entry cannot end in a number: name a mesh axis, or write '-' for a whole dimension. )"
         R"(A tensor map is written {{"device_matrix": [2,4], "tensor_map": [1,-1]}})");
  }

  Split entry(int64_t extent) {
    if (scanner_.take('-')) {
      if (Scanner::is_digit(scanner_.peek())) refuse_number();
      return Split(extent);
    }
    std::vector<Digit> digits;
    std::vector<DeviceAxis> run;
    int64_t outer = extent;
    const auto close = [&](int64_t ways) {
      const int64_t block =
          scanner_.take(':') ? scanner_.positive_number() : std::max<int64_t>(1, ceil_div(outer, ways));
      if (ceil_div(outer, block) > ways) fail("{} blocks of {} do not cover {} elements", ways, block, outer);
      if (run.empty()) digits.push_back({block});
      append_digits(digits, run, block, outer);
      run.clear();
      outer = std::min(outer, block);
    };
    do {
      if (Scanner::is_digit(scanner_.peek())) {
        if (!run.empty()) close(group_size(run));
        const int64_t parts = scanner_.number();
        if (scanner_.peek() != '.' && scanner_.peek() != ':') refuse_number();
        if (parts == 0) fail("a dimension cannot have 0 parts");
        close(parts);
        if (scanner_.peek() != '.') refuse_number();
      } else {
        run.push_back(axis(scanner_.name()));
        if (scanner_.peek() != '.') close(group_size(run));
      }
    } while (scanner_.take('.'));
    return {extent, digits};
  }

  void reduction() {
    std::string_view name = scanner_.name();
    const bool named = scanner_.take('(');
    const Merge merge = named ? parse_merge(name) : Merge::kSum;
    if (merge_ && merge_ != merge) fail("it mixes pending {} and {}", name_of(*merge_), name_of(merge));
    merge_ = merge;
    pending_.push_back(axis(named ? scanner_.name() : name));
    while (scanner_.take('.') || (named && scanner_.take(','))) pending_.push_back(axis(scanner_.name()));
    if (named) scanner_.expect(')');
  }

  Scanner scanner_;
  const Mesh& mesh_;
  std::vector<DeviceAxis> written_;
  std::vector<DeviceAxis> pending_;
  std::optional<Merge> merge_;
};

struct MatrixForm {
  Arrangement matrix;
  TensorMap map;
};

std::optional<MatrixForm> read_matrix_form(std::string_view text) {
  if (Scanner(text).peek() != '{') return std::nullopt;
  const Json json = parse_json(text);
  require_keys_among(json, {"device_matrix", "tensor_map"});
  const auto integers = [&](const char* key) {
    const auto list = json.find(key);
    if (list == json.end() || !list->is_array() || !std::all_of(list->begin(), list->end(), whole_number))
      fail("it needs \"{}\", a list of integers", key);
    return list->get<Shape>();
  };
  return MatrixForm{Arrangement(integers("device_matrix")), TensorMap(integers("tensor_map"))};
}

std::string context(std::string_view text) { return fmt::format("layout '{}'", text); }

}  // namespace

TensorLayout parse_layout(std::string_view text, const Shape& shape, const std::optional<Mesh>& mesh) {
  return within(context(text), [&] {
    element_count(shape);
    if (const auto form = read_matrix_form(text)) {
      if (element_count(shape) == 0)
        fail("MindSpore's form cannot describe the empty shape {}", to_string(shape));
      const TensorLayout layout(form->matrix, form->map, Arrangement(shape));
      return mesh ? layout.on(*mesh) : layout;
    }
    if (!mesh) fail("it needs a mesh");
    return LayoutReader(text, *mesh).read(shape);
  });
}

std::optional<Mesh> mesh_within(std::string_view text) {
  return within(context(text), [&]() -> std::optional<Mesh> {
    const auto form = read_matrix_form(text);
    if (!form) return std::nullopt;
    return Mesh::of(form->matrix.squeezed());
  });
}

}  // namespace shardplan
