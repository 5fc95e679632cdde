// A safetensors file is the length of a JSON header, that header, and the tensors' bytes without gaps.
#pragma once

#include <map>

#include "checkpoint/file.h"
#include "shardplan/layout/shape.h"

namespace shardplan {

using Metadata = std::map<std::string, std::string>;

struct StoredType {
  std::string dtype;
  Shape shape;

  // These throw Error on an unknown dtype, and on elements that end within a byte.
  int bits() const;
  int64_t bytes() const;
  bool operator==(const StoredType&) const = default;
};

// "F32[2,3]"
std::string to_string(const StoredType& type);

struct StoredTensor {
  std::string name;
  StoredType type;
  int64_t offset = 0;  // From the end of the header.
};

struct Header {
  int64_t size = 0;
  Metadata metadata;
  std::vector<StoredTensor> tensors;  // In the order of their bytes.
};

// Throws Error, naming the file, unless the header accounts for each of its bytes.
Header read_header(const File& file);

// A file's first bytes, from the members that describe its metadata and its tensors.
std::string header_bytes(std::string_view metadata, std::string_view tensors);
// Each member ends in a comma.
std::string metadata_members(const Metadata& metadata);
std::string tensor_member(const StoredTensor& tensor);

}  // namespace shardplan
