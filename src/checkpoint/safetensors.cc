#include "checkpoint/safetensors.h"

#include <fmt/compile.h>

#include <algorithm>
#include <cstring>

#include "common/json.h"

namespace shardplan {
namespace {

constexpr int64_t kLengthBytes = 8;
// The safetensors library reads no longer one.
constexpr int64_t kLongestHeader = 100'000'000;

// Takes the parser's events, since a tree of a long header would take many times its size.
class HeaderReader final : public nlohmann::json_sax<nlohmann::json> {
 public:
  struct Entry {
    StoredTensor tensor;
    bool has_shape = false;
    Shape offsets;
  };
  std::vector<Entry> entries;
  Metadata metadata;

  bool start_object(size_t) override {
    if (depth_ > 0 && !at_top()) unexpected("an object");
    if (at_top() && !in_metadata()) entries.push_back({{name_}});
    ++depth_;
    return true;
  }
  bool start_array(size_t) override {
    if (depth_ == 2 && in_field("shape")) {
      entries.back().has_shape = true;
    } else if (depth_ != 2 || !in_field("data_offsets")) {
      unexpected("a list");
    }
    ++depth_;
    return true;
  }
  bool end_object() override { return --depth_ >= 0; }
  bool end_array() override { return end_object(); }
  bool key(string_t& text) override {
    if (at_top()) {
      name_ = text;
      fields_.clear();
    } else if (depth_ == 2) {
      field_ = text;
      if (!fields_.insert(field_).second) fail("its header has \"{}\" twice in '{}'", field_, name_);
    }
    return true;
  }
  bool string(string_t& text) override {
    if (depth_ == 2 && in_metadata()) {
      metadata[field_] = text;
    } else if (depth_ == 2 && in_field("dtype")) {
      entries.back().tensor.type.dtype = text;
    } else {
      unexpected("text");
    }
    return true;
  }
  bool number_unsigned(number_unsigned_t value) override {
    if (value > INT64_MAX) return unexpected("too large a number");
    if (depth_ == 3 && in_field("shape")) {
      entries.back().tensor.type.shape.push_back(static_cast<int64_t>(value));
    } else if (depth_ == 3 && in_field("data_offsets")) {
      entries.back().offsets.push_back(static_cast<int64_t>(value));
    } else {
      unexpected("a number");
    }
    return true;
  }
  bool null() override { return (at_top() && in_metadata()) || unexpected("null"); }
  bool boolean(bool) override { return unexpected("true or false"); }
  bool number_integer(number_integer_t) override { return unexpected("a negative number"); }
  bool number_float(number_float_t, const string_t& text) override { return unexpected(text); }
  bool binary(binary_t&) override { return false; }
  bool parse_error(size_t position, const std::string&, const nlohmann::json::exception&) override {
    fail("its header is not valid JSON at byte {}", position);
  }

 private:
  bool at_top() const { return depth_ == 1; }
  bool in_metadata() const { return name_ == "__metadata__"; }
  bool in_field(std::string_view field) const { return field_ == field && !in_metadata(); }

  // Fields that the format does not have may hold anything.
  bool unexpected(std::string_view what) const {
    if (depth_ == 0) fail("its header is {}, not an object", what);
    if (at_top()) fail("its header has {} for '{}'", what, name_);
    if (in_metadata() || in_field("dtype") || in_field("shape") || in_field("data_offsets")) {
      fail("its header has {} in the \"{}\" of '{}'", what, field_, name_);
    }
    return true;
  }

  int depth_ = 0;
  std::string name_;
  std::string field_;
  std::set<std::string> fields_;  // Those of this name so far.
};

int64_t header_length(const File& file) {
  if (file.size() < kLengthBytes) fail("it is truncated: it has only {} bytes", file.size());
  const std::string start = file.read(0, kLengthBytes);
  if (start == "version ") fail("it is a Git LFS pointer, not the weights themselves");
  uint64_t length = 0;
  std::memcpy(&length, start.data(), kLengthBytes);
  if (length == 0 || length > kLongestHeader) fail("it is not a safetensors file");
  if (length > file.size() - kLengthBytes) fail("it is truncated within its header");
  return static_cast<int64_t>(length);
}

void check_entry(const HeaderReader::Entry& entry) {
  const auto& [tensor, has_shape, offsets] = entry;
  if (tensor.type.dtype.empty() || !has_shape || offsets.size() != 2) {
    fail(R"(it needs a "dtype", a "shape" and two "data_offsets")");
  }
  if (offsets[1] - offsets[0] != tensor.type.bytes()) {
    fail("{} takes {} bytes, but its offsets are {}", to_string(tensor.type), tensor.type.bytes(),
         to_string(offsets));
  }
}

void require_distinct_names(const std::vector<StoredTensor>& tensors) {
  std::vector<std::string_view> names;
  names.reserve(tensors.size());
  for (const StoredTensor& tensor : tensors) names.emplace_back(tensor.name);
  std::ranges::sort(names);
  const auto twice = std::ranges::adjacent_find(names);
  if (twice != names.end()) fail("it has the tensor '{}' twice", *twice);
}

std::string quote(const std::string& text) { return nlohmann::json(text).dump(); }

}  // namespace

int StoredType::bits() const {
  static const std::map<std::string_view, int> kBits = {
      {"F4", 4},      {"F6_E2M3", 6}, {"F6_E3M2", 6}, {"BOOL", 8},        {"U8", 8},          {"I8", 8},
      {"F8_E5M2", 8}, {"F8_E4M3", 8}, {"F8_E8M0", 8}, {"F8_E4M3FNUZ", 8}, {"F8_E5M2FNUZ", 8}, {"I16", 16},
      {"U16", 16},    {"F16", 16},    {"BF16", 16},   {"I32", 32},        {"U32", 32},        {"F32", 32},
      {"C64", 64},    {"F64", 64},    {"I64", 64},    {"U64", 64}};
  const auto found = kBits.find(dtype);
  if (found == kBits.end()) fail("unknown dtype '{}'", dtype);
  return found->second;
}

int64_t StoredType::bytes() const {
  const int64_t total = checked_multiply(element_count(shape), bits());
  if (total % 8 != 0) fail("{} ends within a byte", to_string(*this));
  return total / 8;
}

std::string to_string(const StoredType& type) { return type.dtype + to_string(type.shape); }

Header read_header(const File& file) {
  return within(file.path().string(), [&] {
    Header header{.size = kLengthBytes + header_length(file)};
    HeaderReader reader;
    nlohmann::json::sax_parse(file.read(kLengthBytes, header.size - kLengthBytes), &reader);
    header.metadata = std::move(reader.metadata);
    std::ranges::sort(reader.entries, {}, &HeaderReader::Entry::offsets);
    header.tensors.reserve(reader.entries.size());
    int64_t end = 0;
    for (HeaderReader::Entry& entry : reader.entries) {
      within("tensor '" + entry.tensor.name + "'", [&] {
        check_entry(entry);
        if (entry.offsets[0] != end) fail("it starts at byte {} of the data, not {}", entry.offsets[0], end);
      });
      entry.tensor.offset = std::exchange(end, entry.offsets[1]);
      header.tensors.push_back(std::move(entry.tensor));
    }
    require_distinct_names(header.tensors);
    const int64_t size = checked_add(header.size, end);
    if (size != file.size()) {
      fail("it is {}: it has {} bytes, but its header describes {}",
           file.size() < size ? "truncated" : "too long", file.size(), size);
    }
    return header;
  });
}

std::string header_bytes(std::string_view metadata, std::string_view tensors) {
  std::string bytes = std::string(kLengthBytes, '\0') + '{';
  if (!metadata.empty()) {
    bytes.append(R"("__metadata__":{)").append(metadata).back() = '}';
    bytes += ',';
  }
  bytes += tensors;
  if (bytes.back() == ',') bytes.pop_back();
  bytes += '}';
  // So that each tensor is aligned for its dtype.
  bytes.resize(ceil_div(std::ssize(bytes), kLengthBytes) * kLengthBytes, ' ');
  const int64_t length = std::ssize(bytes) - kLengthBytes;
  if (length > kLongestHeader) fail("there are too many tensors for one safetensors file");
  std::memcpy(bytes.data(), &length, kLengthBytes);
  return bytes;
}

std::string metadata_members(const Metadata& metadata) {
  std::string members;
  for (const auto& [key, value] : metadata) members += quote(key) + ':' + quote(value) + ',';
  return members;
}

std::string tensor_member(const StoredTensor& tensor) {
  return fmt::format(FMT_COMPILE(R"({}:{{"dtype":"{}","shape":{},"data_offsets":[{},{}]}},)"),
                     quote(tensor.name), tensor.type.dtype, to_string(tensor.type.shape), tensor.offset,
                     tensor.offset + tensor.type.bytes());
}

}  // namespace shardplan
