#include "executor/supply.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <numeric>

#include "common/read_file.h"
#include "shardplan/graph/external.h"
#include "shardplan/kernels/npy.h"

namespace shardplan {
namespace {

namespace fs = std::filesystem;

class File {
 public:
  explicit File(const fs::path& path) : path_(path), descriptor_(open(path.c_str(), O_RDONLY | O_CLOEXEC)) {
    if (descriptor_ < 0) refuse(std::generic_category().message(errno));
  }
  File(const File&) = delete;
  ~File() { close(descriptor_); }

  void read(int64_t offset, std::span<std::byte> into) const {
    while (!into.empty()) {
      const ssize_t count = pread(descriptor_, into.data(), into.size(), offset);
      if (count <= 0) refuse(count == 0 ? "it is too short" : std::generic_category().message(errno));
      offset += count;
      into = into.subspan(count);
    }
  }

 private:
  [[noreturn]] void refuse(const std::string& cause) const {
    fail("cannot read {}: {}", path_.string(), cause);
  }

  fs::path path_;
  int descriptor_;
};

Supply from_file(const fs::path& path, const NpyFormat& format) {
  const auto open = [=]() -> Supply::Reader {
    return [file = std::make_shared<File>(path), format](int64_t first, int64_t count, std::byte* into) {
      const std::span bytes(into, count * size_of(format.dtype));
      file->read(format.data_offset + first * size_of(format.dtype), bytes);
      make_native(format, bytes);
    };
  };
  return {format.dtype, format.shape, nullptr, open, format.fortran_order};
}

// Reads the rows of a part one after another. Short ones come from a window, to save calls.
class PartReader {
 public:
  PartReader(Supply::Reader reader, const Shape& shape, std::vector<std::vector<Range>> ranges, Array& part)
      : reader_(std::move(reader)),
        ranges_(std::move(ranges)),
        strides_(row_major_strides(shape)),
        size_(element_count(shape)),
        element_bytes_(size_of(part.dtype())),
        next_(part.bytes()) {
    while (!ranges_.empty() && part.shape()[ranges_.size() - 1] == shape[ranges_.size() - 1])
      ranges_.pop_back();
  }

  void read(size_t dim = 0, int64_t first = 0) {
    if (ranges_.empty()) return read_row({0, size_});
    for (const Range& range : ranges_[dim]) {
      if (dim + 1 == ranges_.size()) {
        read_row({first + range.begin * strides_[dim], first + range.end * strides_[dim]});
      } else {
        for (int64_t i = range.begin; i < range.end; ++i) read(dim + 1, first + i * strides_[dim]);
      }
    }
  }

 private:
  static constexpr int64_t kShortRowBytes = 512, kWindowBytes = 1 << 14;

  void read_row(Range row) {
    while (row.size() > 0) {
      if (row.begin >= seen_.end && row.size() * element_bytes_ < kShortRowBytes) {
        seen_ = {row.begin, std::min(size_, row.begin + kWindowBytes / element_bytes_)};
        reader_(seen_.begin, seen_.size(), window_.data());
      }
      const bool is_seen = row.begin < seen_.end;
      const int64_t count = is_seen ? std::min(row.end, seen_.end) - row.begin : row.size();
      if (is_seen) {
        std::copy_n(&window_[(row.begin - seen_.begin) * element_bytes_], count * element_bytes_, next_);
      } else {
        reader_(row.begin, count, next_);
      }
      row.begin += count;
      next_ += count * element_bytes_;
    }
  }

  Supply::Reader reader_;
  std::vector<std::vector<Range>> ranges_;  // Without the last dimensions, where they are whole.
  Shape strides_;
  int64_t size_;
  int64_t element_bytes_;
  std::byte* next_;
  std::vector<std::byte> window_ = std::vector<std::byte>(kWindowBytes);
  Range seen_;
};

}  // namespace

Supply Supply::of(Value value) { return {value->dtype(), value->shape(), std::move(value)}; }

Supply Supply::from_npy(const fs::path& path) {
  std::error_code error;
  if (const auto size = static_cast<int64_t>(fs::file_size(path, error)); !error) {
    constexpr int64_t kUsualHeader = 4096;
    std::string start(std::min(size, kUsualHeader), '\0');
    File(path).read(0, std::as_writable_bytes(std::span(start)));
    if (const auto format = within(path, [&] { return peek_npy(start, size); }))
      return from_file(path, *format);
  }
  const std::string bytes = read_file(path);
  return of(std::make_shared<Array>(within(path, [&] { return parse_npy(bytes); })));
}

Supply Supply::from_external(const Tensor& tensor) {
  return from_file(weights_file(tensor),
                   {.dtype = tensor.dtype(), .shape = tensor.shape, .data_offset = tensor.external->offset});
}

Supply Supply::cast_to(DType other) const {
  const auto open_cast = [from = *this, other]() -> Reader {
    return [read = from.reader(), dtype = from.dtype, other](int64_t first, int64_t count, std::byte* into) {
      constexpr int64_t kChunk = 1 << 14;
      for (int64_t done = 0; done < count; done += kChunk) {
        Array before(dtype, {std::min(kChunk, count - done)}), after(other, before.shape());
        read(first + done, before.size(), before.bytes());
        kernels::cast(before, after);
        into = std::copy_n(after.bytes(), after.byte_size(), into);
      }
    };
  };
  return {other, shape, nullptr, open_cast, is_column_major};
}

Supply::Reader Supply::reader() const {
  if (!value) return open();
  return [value = value, bytes = size_of(dtype)](int64_t first, int64_t count, std::byte* into) {
    std::copy_n(value->bytes() + first * bytes, count * bytes, into);
  };
}

Array Supply::read(std::vector<std::vector<Range>> ranges) const {
  Shape stored = shape, extents;
  if (is_column_major) {
    std::ranges::reverse(stored);
    std::ranges::reverse(ranges);
  }
  for (const std::vector<Range>& dim : ranges) {
    extents.push_back(0);
    for (const Range& range : dim) extents.back() += range.size();
  }
  Array part(dtype, extents);
  if (part.size() > 0) PartReader(reader(), stored, std::move(ranges), part).read();
  return is_column_major ? with_axes_reversed(part) : std::move(part);
}

Value Supply::whole() const {
  if (value) return value;
  std::vector<std::vector<Range>> ranges;
  for (const int64_t extent : shape) ranges.push_back({{0, extent}});
  return std::make_shared<Array>(read(std::move(ranges)));
}

Supplies supplies_of(const Values& values) {
  Supplies supplies;
  for (const auto& [id, value] : values) supplies[id] = Supply::of(value);
  return supplies;
}

Values values_of(const Supplies& supplies) {
  Values values;
  for (const auto& [id, supply] : supplies) values[id] = supply.whole();
  return values;
}

}  // namespace shardplan
