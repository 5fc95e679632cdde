#include "shardplan/kernels/npy.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <numeric>

#include "common/fail.h"
#include "shardplan/kernels/kernels.h"

namespace shardplan {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr size_t kDataAlignment = 64;
// NumPy's type codes, in the order of DType.
constexpr std::array<std::string_view, kDTypeCount> kCodes = {"f8", "f4", "f2", "V2", "i8", "i4", "i2",
                                                              "i1", "u8", "u4", "u2", "u1", "b1"};

// Short and free of control characters, for a message.
std::string printable(std::string_view text) {
  std::string shown(text.substr(0, 24));
  std::ranges::replace_if(
      shown, [](char c) { return c < ' ' || c > '~'; }, '?');
  return shown;
}

// Reads the Python literal {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }.
class HeaderParser {
 public:
  explicit HeaderParser(std::string_view text) : rest_(text) {}

  NpyFormat parse() {
    NpyFormat header;
    std::vector<std::string_view> missing = {"descr", "fortran_order", "shape"};
    read_list("{", "}", [&] {
      const std::string_view key = read_string();
      if (std::erase(missing, key) == 0)
        fail("the .npy header has an unknown or repeated key '{}'", printable(key));
      expect(":");
      if (key == "descr") read_dtype(header);
      if (key == "fortran_order") header.fortran_order = read_bool();
      if (key == "shape") read_list("(", ")", [&] { header.shape.push_back(read_extent()); });
    });
    if (!missing.empty()) fail("the .npy header lacks '{}'", missing.front());
    skip_spaces();
    if (!rest_.empty()) expected("its end");
    return header;
  }

 private:
  [[noreturn]] void expected(std::string_view what) const {
    fail("the .npy header is malformed: expected {} at \"{}\"", what, printable(rest_));
  }

  void skip_spaces() { rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size())); }

  bool accept(std::string_view token) {
    skip_spaces();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) expected(fmt::format("'{}'", token));
  }

  template <class ReadItem>
  void read_list(std::string_view open, std::string_view close, const ReadItem& read_item) {
    expect(open);
    while (!accept(close)) {
      read_item();
      if (!accept(",")) return expect(close);
    }
  }

  std::string_view read_string() {
    const std::string_view quote = accept("\"") ? "\"" : accept("'") ? "'" : "";
    const size_t end = rest_.find(quote);
    if (quote.empty() || end == std::string_view::npos) expected("a string");
    const std::string_view text = rest_.substr(0, end);
    rest_.remove_prefix(end + 1);
    return text;
  }

  bool read_bool() {
    if (accept("True")) return true;
    if (!accept("False")) expected("True or False");
    return false;
  }

  int64_t read_extent() {
    skip_spaces();
    int64_t extent = 0;
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), extent);
    if (error != std::errc()) expected("a 64-bit size");
    rest_.remove_prefix(end - rest_.data());
    accept("L");  // Python 2 marked long integers.
    return extent;
  }

  void read_dtype(NpyFormat& header) {
    if (accept("[")) fail("structured .npy dtypes are not supported");
    const std::string_view descr = read_string();
    const bool has_byte_order = descr.find_first_of("<>|=") == 0;
    const auto* code = std::ranges::find(kCodes, descr.substr(has_byte_order ? 1 : 0));
    if (code == kCodes.end()) fail("the .npy dtype '{}' is not supported", printable(descr));
    header.dtype = static_cast<DType>(code - kCodes.begin());
    header.big_endian = descr.starts_with('>');
  }

  std::string_view rest_;
};

std::string_view take(std::string_view& bytes, size_t count) {
  if (bytes.size() < count) fail("the .npy file is truncated inside its header");
  const std::string_view taken = bytes.substr(0, count);
  bytes.remove_prefix(count);
  return taken;
}

size_t length_bytes(int version) { return version == 1 ? 2 : 4; }

std::string_view take_header(std::string_view& bytes) {
  if (!bytes.starts_with(kMagic)) fail("not a .npy file: it does not start with NumPy's signature");
  take(bytes, kMagic.size());
  const int major = static_cast<uint8_t>(take(bytes, 1)[0]);
  const int minor = static_cast<uint8_t>(take(bytes, 1)[0]);
  if (major < 1 || major > 3 || minor != 0) fail(".npy format version {}.{} is not supported", major, minor);
  uint32_t length = 0;
  std::ranges::copy(take(bytes, length_bytes(major)), reinterpret_cast<char*>(&length));
  return take(bytes, length);
}

NpyFormat format_of(std::string_view start, int64_t file_size) {
  std::string_view rest = start;
  NpyFormat format = HeaderParser(take_header(rest)).parse();
  format.data_offset = std::ssize(start) - std::ssize(rest);
  const int64_t needed = checked_multiply(element_count(format.shape), size_of(format.dtype));
  if (const int64_t held = file_size - format.data_offset; held != needed) {
    fail("the .npy file is {}: {}{} takes {} bytes, but {} follow the header",
         held < needed ? "truncated" : "too long", name_of(format.dtype), to_string(format.shape), needed,
         held);
  }
  return format;
}

}  // namespace

Array with_axes_reversed(const Array& array) {
  std::vector<int64_t> order(array.shape().size());
  std::iota(order.rbegin(), order.rend(), 0);
  Array reversed(array.dtype(), Shape(array.shape().rbegin(), array.shape().rend()));
  kernels::transpose(array, order, reversed);
  return reversed;
}

std::optional<NpyFormat> peek_npy(std::string_view start, int64_t file_size) {
  try {
    std::string_view rest = start;
    take_header(rest);
  } catch (const Error&) {
    return std::nullopt;
  }
  return format_of(start, file_size);
}

void make_native(const NpyFormat& format, std::span<std::byte> elements) {
  const int64_t element_bytes = size_of(format.dtype);
  for (size_t at = 0; format.big_endian && at < elements.size(); at += element_bytes)
    std::ranges::reverse(elements.subspan(at, element_bytes));
  if (format.dtype != DType::kBool) return;
  for (std::byte& byte : elements) byte = static_cast<std::byte>(byte != std::byte{0});
}

Array parse_npy(std::string_view bytes) {
  NpyFormat format = format_of(bytes, std::ssize(bytes));
  if (format.fortran_order) std::ranges::reverse(format.shape);
  Array array(format.dtype, format.shape);
  std::ranges::copy(bytes.substr(format.data_offset), array.data<char>());
  make_native(format, std::span(array.bytes(), array.byte_size()));
  return format.fortran_order ? with_axes_reversed(array) : std::move(array);
}

std::string npy_header(const Array& array) {
  std::string text =
      fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                  size_of(array.dtype()) == 1 ? '|' : '<', kCodes[static_cast<size_t>(array.dtype())],
                  fmt::join(array.shape(), ", "), array.shape().size() == 1 ? "," : "");
  const char version = text.size() + kDataAlignment <= UINT16_MAX ? 1 : 2;
  std::string header = std::string(kMagic) + version + '\0';
  const size_t unpadded = header.size() + length_bytes(version) + text.size() + 1;
  text.append(-unpadded % kDataAlignment, ' ').push_back('\n');
  const auto length = static_cast<uint32_t>(text.size());
  return header.append(reinterpret_cast<const char*>(&length), length_bytes(version)) + text;
}

}  // namespace shardplan
